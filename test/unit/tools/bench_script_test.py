"""The arithmetic and the parsers of scripts/bench. test/mpi/tools runs the script itself."""

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import conductor, contestants, instructions, measures, osu, perftest
from benchmarks.bed import Bed, Failure, Port, json_in
from benchmarks.cases import SIX, Case, Timings
from benchmarks.contest import Contest
from benchmarks.contestants import Contestant
from benchmarks.plot import LEFT, RIGHT, log_log_plot
from benchmarks.series import Series

PERFTEST = """
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]
Conflicting CPU frequency values detected: 1200.000000 != 2400.000000.
 8       1000          10.00          90.00        12.50             13.00           1.00
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 8          1000             2.00               1.91               0.250000
"""

CALLGRIND = """
part: 1
desc: Trigger: Client Request: MPI_Send
ob=(1) /x/ibring-bench
fn=(1) ask
0 9
cob=(2) /lib/libmpi.so
cfn=(2) PMPI_Send
calls=1 0
* 150
ob=(2)
fn=(2)
12 100
fi=(7) inlined.hpp
+3 50
part: 2
desc: Trigger: Program termination
"""


def roce_bed() -> Bed:
    port = Port("rxe0:1", "rxe", "roce", 1)
    return Bed("guest", Path("/build"), 1, [], ports=[port, port], parameters={"ring_size": "64k"})


class Rounds(unittest.TestCase):
    def test_the_first_turn_rotates_and_a_failure_drops_only_its_contestant(self) -> None:
        field = [Contestant(name, "peer") for name in "abc"]
        turns = []

        def measure(one: Contestant) -> Timings:
            turns.append(one.name)
            if turns == list("abcb"):
                raise Failure("broke")
            return {SIX[0]: len(turns)}

        results = Contest(roce_bed(), field, 3, 0).interleave("six", field, measure)
        self.assertEqual("".join(turns), "abc" "bca" "ca")
        self.assertEqual(results, {"a": {SIX[0]: Series([[1], [6], [8]])}, "c": {SIX[0]: Series([[3], [5], [7]])}})
        self.assertEqual(field[1].failures, ["six, round 2 of 3: broke"])

    def test_the_spread_ignores_the_outer_quarters(self) -> None:
        series = Series([[100, 4], [5, 6, 0]])
        self.assertEqual((series.median, series.spread), (5, 0.4))

    def test_a_ratio_compares_neighbouring_turns_so_that_drift_cancels(self) -> None:
        ours, theirs = Series([[11, 22], [22, 22, 22]]), Series([[10, 20], [20]])
        self.assertAlmostEqual(ours.over(theirs), 1.1)
        self.assertAlmostEqual(Series([[11, 22, 22]]).over(Series([[10, 20, 10]])), 1.1)

    def test_ratios_take_the_better_peer_at_each_timing_and_leave_raw_verbs_out_of_that(self) -> None:
        times = {"ibring": [2] * 6, "openib": [1, 1, 1, 9, 9, 9], "ucx": [9, 9, 9, 4, 4, 4], "raw": [1]}
        results = {name: {case: Series([[time]]) for case, time in zip(SIX, row)} for name, row in times.items()}
        found = {ratio["over"]: ratio for ratio in measures.ratios(results, SIX, ["ibring"], ["openib", "ucx"])}
        self.assertAlmostEqual(found["best peer"]["geometric_mean"], 1)
        self.assertEqual(found["best peer"]["worst"], 2)
        self.assertEqual((found["raw"]["each"], found["raw"]["geometric_mean"]), ({"latency 8 B": 2}, None))


class Conductor(unittest.TestCase):
    """With a stand-in for mpirun, whose ranks note each request in a file."""

    LAUNCHER = ["bash", "-c", 'shift 2; RANK=1 "$@" >/dev/null & RANK=0 "$@"; s=$?; wait; exit $s', "mpirun"]

    def test_turns_rotate_and_a_job_that_dies_leaves_the_others_running(self) -> None:
        with tempfile.NamedTemporaryFile("r") as log:

            def entry(name: str, least_turns: int, last: str = "") -> dict[str, object]:
                script = f"""while read -r x; do
                    [ "$x" != '{last}' ] || {{ echo broke >&2; exit 3; }}
                    [ $RANK = 1 ] || echo -n "{name}$x " >>{log.name}; echo chatter; echo "end $x"; done"""
                program = ["sh", "-c", script]
                return {"launcher": self.LAUNCHER, "program": program, "last_line": "end", "least_turns": least_turns}

            entries = {"a": entry("a", 3), "b": entry("b", 2), "c": entry("c", 1, last="1")}
            outcomes = conductor.conduct(entries, [[[name, x] for name in "abc"] for x in "12"], False, 0)
            self.assertEqual(log.read().split()[3:], "b1 a1 a1 b1 a1 b2 a2 a2 b2 a2".split())
        self.assertEqual(outcomes["b"]["outputs"]["2"], ["chatter\nend 2\n"] * 2)
        self.assertEqual((outcomes["c"]["status"], outcomes["c"]["output"]), (3, "broke\nbroke\n"))

    def test_no_two_jobs_start_at_once(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            start_alone = f'mkdir {folder}/starting && sleep 0.1 && rmdir {folder}/starting && exec "$@"'
            entry = {
                "launcher": ["sh", "-c", start_alone, "sh", *self.LAUNCHER],
                "program": ["sh", "-c", "while read -r x; do echo end; done"],
                "last_line": "end",
                "least_turns": 1,
            }
            outcomes = conductor.conduct(dict.fromkeys("abc", entry), [], False, 0)
        self.assertEqual(outcomes, dict.fromkeys("abc", {"outputs": {conductor.GREETING: ["end\n"]}}))


class LineUp(unittest.TestCase):
    def test_absent_peers_are_missing(self) -> None:
        self.assertIn("no pml/ucx", contestants.ucx(roce_bed(), set(), None).missing)
        self.assertIn("--openib-options", contestants.openib(roce_bed(), {"btl:openib"}, None).missing)
        self.assertEqual(contestants.openib(roce_bed(), set(), "--mca a b").missing, "")

    def test_a_variant_sets_parameters_and_refuses_typos(self) -> None:
        launcher = contestants.ibring(roce_bed(), "ring_size=1m").launcher
        self.assertIn("--mca btl_ibring_ring_size 1m", " ".join(launcher))
        with self.assertRaisesRegex(Failure, "nearest is btl_ibring_ring_size"):
            contestants.ibring(roce_bed(), "btl_ibring_ringsize=1m")


class Parsers(unittest.TestCase):
    def test_perftest(self) -> None:
        latency, _, rate = PERFTEST.rpartition(" #bytes")
        self.assertEqual((perftest.microseconds(latency), perftest.microseconds("#bytes" + rate)), (12.5, 4))
        with self.assertRaises(Failure):
            perftest.microseconds("Couldn't connect")

    def test_osu(self) -> None:
        self.assertEqual(osu.microseconds(Case("osu_mbw_mr", 8), "# Size MB/s Messages/s\n8 2.00 250000.00\n"), 4)
        with self.assertRaises(Failure):
            osu.microseconds(Case("osu_bw", 8), "# Size\n")

    def test_callgrind_counts_each_instruction_once_and_none_of_the_benchmarks(self) -> None:
        found = instructions.profiles(CALLGRIND)
        self.assertEqual(found, {"MPI_Send": [{"libmpi.so: PMPI_Send": 150}], "MPI_Wait": []})

    def test_callgrind_leaves_out_a_model_and_what_it_calls(self) -> None:
        model = "ob=(3) /x/model.so\nfn=(3) post\n0 40\ncob=(2)\ncfn=(2)\ncalls=1 0\n0 30\npart: 2"
        found = instructions.profiles(CALLGRIND.replace("part: 2", model), "model.so")
        self.assertEqual(found["MPI_Send"], [{"libmpi.so: PMPI_Send": 120}])

    def test_json_among_warnings(self) -> None:
        self.assertEqual(json_in('UCX WARN {x}\n{"a": 1}\nUCX WARN\n'), {"a": 1})


class Plot(unittest.TestCase):
    def test_axes_are_logarithmic_and_names_are_escaped(self) -> None:
        svg = ElementTree.fromstring(log_log_plot("t", "c", {"a<b": [(1, 1.0), (32, 2.0), (1024, 4.0)]}))
        points = [(float(dot.attrib["cx"]), float(dot.attrib["cy"])) for dot in svg.findall("{*}circle")]
        self.assertEqual([x for x, _ in points], [LEFT, (LEFT + RIGHT) / 2, RIGHT])
        self.assertAlmostEqual(points[0][1] - points[1][1], points[1][1] - points[2][1], delta=0.2)
        self.assertIn("a<b", [text.text for text in svg.findall("{*}text")])


if __name__ == "__main__":
    unittest.main(buffer=True)
