"""A Flask poll on Flask-SQLAlchemy, with its application and its database made at import."""

import tempfile

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation

FOLDER = tempfile.TemporaryDirectory()
app = Flask(__name__)
app.config.update(SQLALCHEMY_DATABASE_URI=f"sqlite:///{FOLDER.name}/poll.db", TESTING=True)
db = SQLAlchemy(app)


class Poll(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    votes = db.Column(db.Integer)


@app.post("/vote")
def vote():
    votes = db.session.scalar(db.update(Poll).values(votes=Poll.votes + 1).returning(Poll.votes))
    db.session.commit()
    return {"votes": votes}


@app.post("/unguarded")
def vote_unguarded():
    poll = db.get_or_404(Poll, 1)
    votes = poll.votes = poll.votes + 1
    db.session.commit()
    return {"votes": votes}


with app.app_context():
    db.create_all()
    db.session.add(Poll(id=1, votes=0))
    db.session.commit()


@settings(stateful_step_count=12)
class Votes(Simulation):
    url = "/vote"

    def __init__(self):
        super().__init__()
        self.nodes = [self.world.node(name, lambda _: app) for name in ("web1", "web2")]
        self.votes = []

    @rule(node=st.integers(0, 1))
    def vote(self, node):
        self.votes.append(
            self.nodes[node].call(lambda app: app.test_client().post(self.url).json["votes"])
        )

    @invariant()
    def no_vote_is_lost(self):
        counts = [each.result for each in self.votes if each.returned]
        assert len(counts) == len(set(counts))


class LosesVotes(Votes):
    url = "/unguarded"
