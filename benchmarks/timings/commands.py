"""A row for each command. Its time includes the interpreter's start."""

import shlex

from benchmarks.timings.deployment import Site
from benchmarks.timings.inputs import PRECEPTOR
from benchmarks.timings.measuring import Reading, time_program
from benchmarks.timings.rows import BESIDE_LOG, BOTH, CHOICES, FIXED, ITS1, ITS2, Row
from preceptor_training.algorithms.registry import ALGORITHMS, RULES

IMITATORS = [name for name, module in ALGORITHMS.items() if ".imitation." in module]
REINFORCERS = [name for name in ALGORITHMS if name not in (*IMITATORS, *RULES)]


def command(
    name: str, rest: str, grows: str, says: str = "", stays: bool = False, logged: bool = False
) -> Row:
    """In `rest`, a name in braces is an attribute of the site."""

    def measure(site: Site, cap: float) -> Reading:
        env = site.deployment.env if logged else {"PRECEPTOR_DATABASE_URL": f"sqlite:///{site.new}.db"}
        arguments = shlex.split(f"{name} {rest}".format_map(site))
        return time_program([*PRECEPTOR, *arguments], site.folder, env, cap, says, stays)

    return Row(f"`preceptor {name}`", grows, measure)


def on_log(name: str, rest: str = "", grows: str = BESIDE_LOG, says: str = "", stays: bool = False) -> Row:
    return command(name, rest, grows, says, stays, logged=True)


SIMULATED = "--seed {seed} --no-forced-steps --out {new}"
OFFLINE = [
    command("--help", "", FIXED),
    command("simulate its1", "--students {size.its1} " + SIMULATED, ITS1),
    command("simulate its2", "--students {size.its2} " + SIMULATED, ITS2),
    command("import", "{its1_csv} --tutor {its1_toml} --state before --out {new}", ITS1),
    command("predict", "{bundle} {its1} --out {new}.csv", ITS1),
    command("predict", "{bundle} {its2} --out {new}.csv", ITS2),
    command("evaluate", "{bundle} {its1}", ITS1),
    command("evaluate", "{bundle} {its2}", ITS2),
    command("analyze", "{sheet} --group group --outcome posttest --covariate pretest --out {new}", ITS1),
]
LEARNING = [
    command("train random", "{its1_toml} --out random", FIXED),
    command("train constant", "{its1_toml} --set action=PS --out constant", FIXED),
    command("train expert", "{its1_toml} --out expert", FIXED),
    *(command(f"train {name}", "{choices} --seed {seed} --out " + name, CHOICES) for name in IMITATORS),
    *(command(f"train {name}", "{its1} --seed {seed} --out " + name, ITS1) for name in REINFORCERS),
    command("train mtl-bim", "{its1} {its2} --seed {seed} --out {new}", BOTH),
    command("compare --methods em-edm,bc --folds 2", "{choices} --seed {seed} --out {new}", CHOICES),
    command("strategies --seeds 0", "{em_edm} {choices} --out {new}", CHOICES),
    command("demo", "--folder {new}", FIXED, "Press Ctrl-C", stays=True),
]
OPERATING = [
    command("migrate", "", FIXED),
    command("tutor add", "{its1_toml}", FIXED),
    on_log("serve", "--port {port}", says="Uvicorn running", stays=True),
    on_log("export", "its1 --out {new}", ITS1),
    on_log("scores", "its1 {sheet} --posttest posttest", ITS1, "0 students in the log are not on the sheet"),
    on_log("study list", "", ITS1),
    on_log("study open", "{new} --tutor its1 {conditions}"),
    on_log("study assign", "{study} {sheet}", ITS1),
    on_log("study close", "{study}"),
    on_log("tutor list"),
    on_log("policy add", "{new_bundle}"),
    on_log("policy list"),
    on_log("policy get", "{stored} --out {new}"),
    on_log("policy promote", "its1 {stored}"),
    on_log("policy rollback", "its1 {live}"),
    on_log("key create", "--role tutor"),
    on_log("key list"),
    on_log("key rotate", "{key}"),
    on_log("key revoke", "{key}"),
    on_log("student consent", "{students[0]} --given"),
    on_log("student pseudonym", "{students[0]}"),
    on_log("student erase", "{students[1]} --yes"),
    on_log("audit"),
    on_log("carry-over", "{database}", ITS1, "Rows carried over"),
]
RETRAINING = [on_log("retrain --algorithm linear", "its1 --min-students 4 --seed {seed}", ITS1, "Attempt 1")]
