"""A FastAPI bank, with a module-level SQLAlchemy engine and a session for each request."""

import tempfile
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule
from pydantic import BaseModel
from sqlalchemy import create_engine, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from holdback import Simulation

FOLDER = tempfile.TemporaryDirectory()
engine = create_engine(f"sqlite:///{FOLDER.name}/bank.db")
SessionLocal = sessionmaker(engine)
app = FastAPI()


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int]


class Withdrawal(BaseModel):
    amount: int


def get_db():
    with SessionLocal() as session:
        yield session


Db = Annotated[Session, Depends(get_db)]


@app.post("/withdraw")
def withdraw(body: Withdrawal, db: Db):
    covered = update(Account).where(Account.balance >= body.amount)
    if not db.execute(covered.values(balance=Account.balance - body.amount)).rowcount:
        raise HTTPException(409)
    db.commit()
    return body


@app.post("/unguarded")
def withdraw_unguarded(body: Withdrawal, db: Db):
    account = db.get(Account, 1)
    if account.balance < body.amount:
        raise HTTPException(409)
    account.balance -= body.amount
    db.commit()
    return body


Base.metadata.create_all(engine)
with SessionLocal.begin() as setting_up:
    setting_up.add(Account(id=1, balance=100))


@settings(stateful_step_count=12)
class Bank(Simulation):
    url = "/withdraw"

    def __init__(self):
        super().__init__()
        self.nodes = [self.world.node(name, lambda _: TestClient(app)) for name in ("api1", "api2")]
        self.withdrawals = []

    @rule(node=st.integers(0, 1), amount=st.sampled_from([30, 60]))
    def withdraw(self, node, amount):
        def post(client):
            return client.post(self.url, json={"amount": amount}).json().get("amount")

        self.withdrawals.append(self.nodes[node].call(post))

    @invariant()
    def nothing_is_overdrawn(self):
        assert sum(each.result or 0 for each in self.withdrawals) <= 100


class Overdraws(Bank):
    url = "/unguarded"
