"""The same shop on FastAPI and SQLAlchemy, with a session for each request."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import ForeignKey, create_engine, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

engine, app = create_engine(os.environ["DATABASE_URL"]), FastAPI()


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)
    sold: Mapped[int]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    product: Mapped[int] = mapped_column(ForeignKey(Product.id))


def get_session():
    with Session(engine, expire_on_commit=False) as session:
        yield session


@app.post("/buy/{pk}")
def buy(pk: int, session: Annotated[Session, Depends(get_session)]):
    product = session.get(Product, pk)
    session.execute(update(Product).where(Product.id == pk).values(sold=Product.sold + 1))
    session.add(order := Order(product=product.id))
    session.commit()
    return {"order": order.id}


def create_tables():
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(Product(id=1, sold=0))
    engine.dispose()


def boot():
    return TestClient(app)


def request(client):
    return client.post("/buy/1").json()["order"]
