import os

from fastapi import FastAPI, HTTPException
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

URL = "postgresql+psycopg2://bank:secret@db.test/bank"
engine = create_engine(URL)
Session = sessionmaker(engine)
app = FastAPI()


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int]


@app.post("/accounts/{number}")
def open_account(number: int, balance: int):
    with Session.begin() as db:
        db.add(Account(id=number, balance=balance))


@app.post("/spend/{number}")
def spend(number: int, amount: int):
    with Session.begin() as db:
        account = db.get(Account, number, with_for_update=bool(os.environ.get("FIXED")))
        if account.balance < amount:
            raise HTTPException(409)
        account.balance -= amount
