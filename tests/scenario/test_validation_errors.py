"""Each validation error names the offending key and gives a hint."""

import tomllib

import pytest
from commands import TIMING_SCENARIO, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.config.errors import ScenarioError
from swarm.scenario import ScenarioFile

BACKDOOR = '[[attacks]]\nkind = "backdoor"\nnodes = [1]\n'
STAGGERED = '[[attacks]]\nkind = "backdoor"\nnodes = [1, 2, 3]\nstagger = true\n'
CENSOR = '[[attacks]]\nkind = "censor"\nnodes = [1]\nvictims = [2]\n'
DEMAC = '[[defenses]]\nkind = "demac"\n'
CRASH = '[[faults]]\nkind = "crash"\nnodes = [1]\n'
INVALID_SCENARIOS = [
    ("rouds = 3", "rouds", "did you mean 'rounds'"),
    ("rounds = 0", "rounds", "greater than or equal to 1"),
    ("rounds = 1_000_001", "rounds", "1000000"),
    ('rounds = "ten"', "rounds", "integer"),
    ("[netwrok]\nnodes = 3", "netwrok", "did you mean 'network'"),
    ("[network]\nnodes = 100_001", "network.nodes", "100000"),
    ("[network]\nlatency = 20", "network.latency", '"20ms"'),
    ('[data]\ndataset = "minst"', "data.dataset", "did you mean 'mnist'"),
    ("[data]\nalpha = 0.1", "data.alpha", "dirichlet"),
    ('[model]\nkind = "none"', "model.size", "45MB"),
    ('[model]\nkind = "gone.py:f"', "model.kind", "there is no file"),
    ("[model]\nhiden = [3]", "model.hiden", "did you mean 'hidden'"),
    ("[training]\ntrainers_per_round = 11", "training.trainers_per_round", "only 10 nodes"),
    ("[training]\nweights = [1, 2]", "training.weights", "each of the 10"),
    ('[training]\noptimizer = "adam"\nmomentum = 0.5', "training.momentum", "Adam"),
    ("[protocol]\nvalidators = 11", "protocol.validators", "only 10"),
    ("[protocol]\nmin_updates = 11", "protocol.min_updates", "only 10"),
    ('[protocol]\nverify = "recomput"', "protocol.verify", "did you mean 'recompute'"),
    ('[protocol]\ngrace = "2s"\nattempt_timeout = "1s"', "protocol.attempt_timeout", "longer"),
    ('[defenses]\nkind = "krum"', "defenses", "[[defenses]]"),
    ('[[defenses]]\nkind = "krun"', "defenses.0.kind", "did you mean 'krum'"),
    ('[[defenses]]\nkind = "krum"\nassumed_attackers = 4', "defenses.0", "needs 11 updates"),
    ('[[defenses]]\nkind = "krum"\n[protocol]\nmin_updates = 4', "protocol.min_updates", "need 5"),
    ('[[defenses]]\nkind = "median"\n[[defenses]]\nkind = "demac"', "defenses.0", "list it last"),
    (TIMING_SCENARIO + '[[defenses]]\nkind = "median"', "defenses", "timing-only"),
    (TIMING_SCENARIO + BACKDOOR, "attacks.0", "timing-only"),
    (TIMING_SCENARIO + "[training]\nbatch_size = 8", "training.batch_size", "timing-only"),
    (BACKDOOR.replace("[1]", "[10]"), "attacks.0.nodes", "0 to 9"),
    (BACKDOOR + "rounds = [11]", "attacks.0", "1 to 10"),
    (BACKDOOR + "rounds = [2, 11]", "attacks.0.rounds.1", "after the last round"),
    (BACKDOOR + "rounds = { from = 5, to = 4 }", "attacks.0.rounds", "ends before"),
    (BACKDOOR + "rounds = [1, 2]\nstagger = true", "attacks.0.rounds", "one round for each"),
    (STAGGERED + "rounds = { from = 2, to = 3 }", "attacks.0.rounds", "3 nodes, and rounds 2 to 3 make 2"),
    (STAGGERED + "rounds = { from = 10, to = 20 }", "attacks.0.rounds", "rounds 10 to 10 make 1"),
    ("rounds = 2\n" + STAGGERED, "attacks.0.rounds", "rounds 1 to 2 make 2"),
    ('[[attacks]]\nkind = "tamper"\nnodes = [1]\nrole = "validator"\nscale = 2', "attacks.0.scale", "role"),
    (CENSOR + 'role = "validator"\npatient = false', "attacks.0.patient", "role"),
    (DEMAC + "window = 10", "defenses.0", "before round 11, and the run has rounds = 10"),
    (DEMAC + "window = 4\nfrom_round = 7", "defenses.0", "lower window = 4 or from_round = 7"),
    ('[[defenses]]\nkind = "fldetector"\nwindow = 2\nstart = 50', "defenses.0", "start = 50"),
    ('[[defenses]]\nkind = "median"\nfrom_round = 11', "defenses.0", "lower from_round = 11"),
    (DEMAC + "gate = false\nthreshold = 2.0", "defenses.0.threshold", "gate = false"),
    ("[privacy]", "privacy", "is empty"),
    ("[Trace]", "trace", "is empty"),
    (BACKDOOR + "poison_rate = 30", "attacks.0.poison_rate", "less than or equal to 1"),
    (BACKDOOR + "rounds = { from = 3 }\n" + BACKDOOR + "rounds = [5]", "attacks.1", "round 5"),
    (BACKDOOR.replace("[1]", "[1, 2]") + "[training]\ntrainers_per_round = 1", "attacks", "forced = false"),
    ('[[faults]]\nkind = "crsh"', "faults.0.kind", "did you mean 'crash'"),
    (CRASH + 'at = "2s"\nuntil = "1s"', "faults.0.until", "later"),
    (CRASH + 'at = "2s"\nround = 2', "faults.0", "keep one"),
    ("[expect]\nacuracy = 1", "expect.acuracy", "did you mean 'accuracy'"),
    ('[expect]\naccuracy = "=> 0.9"', "expect.accuracy", '">= 0.9"'),
    ('[expect]\nstatus = "done"', "expect.status", "finished"),
    ('[expect]\n"accuracy[0..2]" = 1', "expect.accuracy[0..2]", "counted from 1"),
    ('[expect]\n"accuracy[5..11]" = 1', "expect.accuracy[5..11]", "last round"),
    ('[expect]\n"mean(accuracy)" = 1', "expect.mean(accuracy)", "[sweep]"),
    ('[expect]\naccuracy = "> case(plain)"', "expect.accuracy", "no case 'plain'"),
    ("[sweep]\nseed = 3", "sweep.seed", "list"),
    ("[sweep]\nseed = [1, 1]", "sweep.seed", "twice"),
    ("[sweep]\nseed = [1, 2]", "sweep", "swarm sweep"),
    (f"[sweep]\nseed = {list(range(101))}\nrounds = {list(range(1, 101))}", "sweep", "limit is 10,000"),
    ("[[cases]]\nrounds = 2", "cases.0.name", "name"),
    ('marks = "slow"', "marks", '["slow"]'),
    ("latency = 20ms", "", "line 1"),
    ("seed = 1\nrounds =\u00a03", "", r"in 'rounds =\xa03'"),
    ("a = " + "[" * 40 + "]" * 40, "", "nested"),
]


@pytest.mark.parametrize(
    ("text", "key", "hint"), INVALID_SCENARIOS, ids=[key for _, key, _ in INVALID_SCENARIOS]
)
def test_invalid_scenario_error_names_file_key_and_hint(tmp_path, text, key, hint):
    path = write_file(tmp_path / "bad.scenario.toml", text)
    with pytest.raises(ScenarioError) as exception_info:
        ScenarioFile.from_source(path).resolve_single_scenario()
    assert (exception_info.value.source, exception_info.value.key) == (str(path), key)
    assert hint in exception_info.value.message


FULL_SCENARIO = tomllib.loads("""
seed = 1
rounds = 5
data = { dataset = "digits", partition = "dirichlet", alpha = 0.5 }
model = { kind = "mlp", hidden = [8] }
training = { trainers_per_round = 6, weights = "equal", duration = "1s" }
network = { nodes = 8, topology = "ring", latency = "5ms", link = [{ between = [0, 1], loss = 0.1 }] }
protocol = { election = "random", validators = 4, grace = "1s" }
defenses = [{ kind = "demac", window = 2 }, { kind = "median" }]
attacks = [{ kind = "backdoor", nodes = [1], rounds = [2] }, { kind = "censor", nodes = [2], victims = [3] }]
faults = [{ kind = "partition", groups = [[0, 1]], at = "1s" }, { kind = "link", between = [0, 1] }]
expect = { accuracy = [">= 0.1", "< 2"] }
sweep = { seed = [1] }
cases = [{ name = "one", rounds = 4 }]
""")


def list_key_paths(value, prefix=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield ".".join((*prefix, str(key)))
        yield from list_key_paths(item, (*prefix, str(key)))


ARBITRARY_VALUES = st.recursive(
    st.sampled_from([-1, 0, 1, 3, 2**70, 0.5, float("nan"), float("inf"), True, "", "x", "1s", "a:b", "é\n"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "from", "x"]), inner)
    ),
    max_leaves=3,
)


@settings(max_examples=1000)
@given(st.sampled_from(list(list_key_paths(FULL_SCENARIO))), ARBITRARY_VALUES)
def test_arbitrary_value_at_any_key_is_rejected_or_round_trips(key, value):
    try:
        scenario = (
            ScenarioFile.from_source(FULL_SCENARIO).with_overrides({key: value}).resolve_single_scenario()
        )
    except ScenarioError as error:
        assert error.key and error.message
    else:
        assert (
            ScenarioFile.from_source(scenario.to_dict()).resolve_single_scenario().to_dict()
            == scenario.to_dict()
        )
