"""numpy's generators repeat from run to run, and the global one is each process's own."""

import copy
import importlib
import random
import sys
import time

import pytest
from hypothesis.stateful import invariant

from holdback import call, reseed, restart, search
from tests.helpers import ROOT, machine, python, results, simulate

numpy = pytest.importorskip("numpy")


@pytest.mark.parametrize(
    "draw",
    [
        *(numpy.random.random, numpy.random.standard_normal, lambda: numpy.random.permutation(20)),
        lambda: numpy.random.default_rng().random(),
        lambda: numpy.random.seed() or numpy.random.random(),
        lambda: copy.deepcopy(numpy.random.get_bit_generator()).random_raw(),
    ],
)
def test_values_repeat_between_runs_and_differ_between_nodes_and_restarts(draw):
    M = machine(draw=lambda _: str(draw()), nodes=("n1", "n2"))
    steps = [call("draw"), call("draw_2"), restart("n1"), call("draw")]
    first = results(M, steps)
    assert len(set(first)) == 3
    assert results(M, steps) == first


def test_a_node_that_seeds_numpy_gets_numpys_own_values_whoever_draws_meanwhile():
    def run(_):
        numpy.random.seed(7)
        # Normal values come in pairs, and the second waits in the generator.
        return [time.sleep(1) or numpy.random.standard_normal() for _ in range(3)]

    class M(machine(run=run, nodes=("n1", "n2"))):
        @invariant()
        def draws_too(self):
            numpy.random.standard_normal()

    numpy.random.seed(1)
    own, drawn = numpy.random.get_bit_generator(), [numpy.random.standard_normal()]
    expected = list(numpy.random.RandomState(7).standard_normal(3))
    assert results(M, [call("run"), call("run_2")]) == [expected, expected]
    drawn += list(numpy.random.standard_normal(2))
    assert drawn == list(numpy.random.RandomState(1).standard_normal(3))
    assert numpy.random.get_bit_generator() is own


def test_numpy_may_be_first_imported_within_a_run():
    program = """if True:
        import sys
        from holdback import call
        from tests.helpers import machine, results

        M = machine(draw=lambda _: __import__("numpy").random.random(), nodes=("n1", "n2"))
        assert "numpy" not in sys.modules
        first, second = (results(M, [call("draw"), call("draw_2")]) for _ in range(2))
        assert first == second and first[0] != first[1]
    """
    done = python(ROOT, "-c", program)
    assert done.returncode == 0, done.stderr


def test_seeding_in_an_import_or_in_the_machine_does_not_reach_a_node(tmp_path, monkeypatch):
    (tmp_path / "seeds.py").write_text("import random, numpy; random.seed(1); numpy.random.seed(1)")
    monkeypatch.syspath_prepend(tmp_path)

    def draw(_):
        importlib.import_module("seeds")
        return random.random(), numpy.random.random()

    plain = machine(draw=draw)

    class Seeding(plain):
        def __init__(self):
            super().__init__()
            random.seed(2)
            numpy.random.seed(2)

    importing, later, seeding = (results(M, [call("draw")]) for M in (plain, plain, Seeding))
    del sys.modules["seeds"]
    assert importing == later == seeding


def test_the_search_tries_other_values():
    usual = simulate(lambda _: numpy.random.random())

    def run(drawn_at_boot):
        assert drawn_at_boot == usual

    M = machine(boot=lambda _: numpy.random.random(), run=run)
    M.faults = ()
    assert reseed in map(type, search(M, seed=0).failure.steps)
