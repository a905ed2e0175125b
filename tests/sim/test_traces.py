import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpu.errors import UserError
from slurm_gpu.sim.cluster import parse_nodes, read_cluster, with_variability
from slurm_gpu.sim.speedups import read_speedups, speeds_for
from slurm_gpu.sim.traces import read_workload
from slurm_gpu.sim.workload import TraceJob
from slurm_gpu.slurm.sacct import FIELDS
from tests.policy.builders import seeded

CLEAN = "job_id,submit_s,duration_s,gpus,user\n1,0,1500.5,2,ann\n2,60,30,1,bob\n"
JOBS = [TraceJob("1", 0, 1500.5, 2, "ann"), TraceJob("2", 60, 30, 1, "bob")]
HEADER = "submit_s,duration_s,gpus\n"


@pytest.fixture
def file(tmp_path):
    def write(text, name="trace.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=,\nJobs in March,,,\n\n" + CLEAN.replace("\n", ",\n,,,,\n"),
        'User,GPUs,Duration (s),Submit S,Job ID\nbob,1.0,00:00:30,60,2\n"ann",2,"1,500.5",0,1',
    ],
)
def test_a_file_as_spreadsheets_save_it_reads_like_the_clean_one(file, text):
    assert read_workload(file(text)).jobs == JOBS


def test_philly_and_helios_columns(file):
    philly = "timestamp,duration,num_gpus,gpu_time,cluster\n1970-01-02 00:00:01,66.0,1,66.0,11cb48\n"
    helios = "job_id,user,vc,gpu_num,cpu_num,state,submit_time,duration\n7,ann,vcA,8,1,FAILED,13,97\n"
    assert read_workload(file(philly)).jobs == [TraceJob("0", 86_401, 66, 1, "11cb48")]
    assert read_workload(file(helios)).jobs == [TraceJob("7", 13, 97, 8, "ann", "vcA")]


def test_any_other_csv_through_a_column_map(file):
    path = file("t,mins,cards\n5000,2,4\n")
    assert read_workload(path, ["submit=t:ms", "duration_s=mins:min", "gpus=Cards"]).jobs == [TraceJob("0", 5, 120, 4)]
    with pytest.raises(
        UserError, match=r"no column for submit_s, duration_s, gpus; its headings are t, mins.*--column"
    ):
        read_workload(path)


def test_rows_left_out_are_counted_with_the_reason(file):
    workload = read_workload(file(HEADER + "0,5,1\n0,5,0\n0,,1\n0,None,1\n"))
    assert (len(workload.jobs), workload.skipped) == (1, {"without GPUs": 1, "with no duration given": 2})


def test_a_date_is_read_only_where_the_file_settles_day_and_month(file):
    unclear = HEADER + "01/02/1970 00:00,5,1\n"
    with pytest.raises(UserError, match="day or the month first"):
        read_workload(file(unclear))
    assert read_workload(file(unclear), date_format="%m/%d/%Y %H:%M").jobs[0].submit == 86400
    assert read_workload(file(unclear + "13/02/1970 00:00,5,1\n")).jobs[0].submit == 31 * 86400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        (HEADER, "no GPU job"),
        (HEADER + "0,5,1\n0,-5,1\n", "line 3: duration_s is '-5'"),
        (HEADER + "0,inf,1\n", "line 2: duration_s is 'inf'"),
        (HEADER + "0,5,1.5\n", "whole number"),
        (HEADER + '0,"1,234",1\n', "thousands or decimals"),
        (HEADER + "1700000000000,5,1\n", "milliseconds"),
        (HEADER + "45371.25,5,1\n45372.5,5,1\n", "day numbers"),
        (HEADER + "0,5,5,1\n", "4 cells under 3 headings"),
        (HEADER + '0,"5,1\n', "quote"),
        (CLEAN + "Total,60,1530.5,3,\n", "row of totals"),
        ("gpus," + HEADER, "two columns are called gpus"),
        (CLEAN.encode("utf-16"), "save it as CSV in UTF-8"),
        ("JobID     JobName\n----- -------\n", "--parsable2"),
        ("JobID|Start|End\n", "no column for Submit, AllocTRES.*sacct --allusers"),
        ("JobID|Submit|Start|End|AllocTRES\n1|5|6|9|cpu=1\n", "AccountingStorageTRES"),
    ],
)
def test_bad_input_is_refused_with_its_cause(file, text, message):
    with pytest.raises(UserError, match=message):
        read_workload(file(text))


def test_too_many_jobs_are_refused(file, monkeypatch):
    monkeypatch.setattr("slurm_gpu.sim.workload.MOST_JOBS", 1)
    with pytest.raises(UserError, match="more than 1 jobs"):
        read_workload(file(CLEAN))


def test_a_reused_id_is_kept_apart_from_a_requeue(file):
    rows = ["REQUEUED|100|110|150", "COMPLETED|151|300|360", "COMPLETED|151|300|360", "FAILED|9000|9000|9007"]
    text = "JobID|State|Submit|Start|End|AllocTRES\n" + "".join(f"5|{row}|gres/gpu=2\n" for row in rows)
    found = [(job.submit, job.duration, job.recorded_wait) for job in read_workload(file(text)).jobs]
    assert found == [(100, 100, 160), (9000, 7, 0)]


def test_cluster_files(file, tmp_path):
    hosts = read_cluster(file("Pool;Nodes;GPUs per node;GPU type;Speed\nbig;2;8;A100;1,5\nsmall;1;2;;\n", "c.csv"))
    assert [host[1:5] for host in hosts] == [("big", 8, "a100", 1.5)] * 2 + [("small", 2, "", 1)]
    varied = with_variability(parse_nodes("1x3"), file("node,gpu,class_a\n0,1,1.2\n0,0,1.1\n", "v.csv"))
    assert varied[0].slowdowns == {"a": [1.1, 1.2, 1.1]}
    (tmp_path / "curves").mkdir()
    file("global_batch_size,1,2,4\n64,9,9,9\n128,2,4,6\n", "curves/GPT2.csv")
    assert speeds_for("gpt2", 2, read_speedups(str(tmp_path / "curves"))) == [0.5, 1, 1.25, 1.5]


CELLS = st.one_of(
    st.sampled_from(
        [
            *("", "0", "1", "8", "1e999", "1,5", "1.000", "-1", "nan", "9" * 400, "\u0663", '"', "None", "REQUEUED"),
            *("2024-02-30", "2024-01-01T00:00:00", "0001-01-01", "1/2/2024", "1-00:00:00", "gres/gpu=1,node=1", "1_2"),
        ]
    ),
    st.text(max_size=6),
)
HEADERS = [
    ("submit_s", "duration_s", "gpus", "time_limit_s", "nodes"),
    FIELDS,
    ("nodes", "gpus_per_node", "speed"),
    ("node", "gpu", "class_a"),
]


@seeded(400)
@given(header=st.sampled_from(HEADERS), separator=st.sampled_from(",;|\t"), data=st.data())
def test_no_file_crashes_a_reader(tmp_path_factory, header, separator, data):
    row = st.lists(st.one_of(st.just("1"), CELLS), min_size=len(header) - 1, max_size=len(header) + 1)
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("\n".join(map(separator.join, [header, *data.draw(st.lists(row, max_size=3))])), errors="replace")
    for read in (
        lambda name: read_workload(name).jobs,
        read_cluster,
        lambda n: with_variability(parse_nodes("1x1"), n),
    ):
        try:
            assert all(item.gpus > 0 for item in read(str(path)))
        except UserError as error:
            assert "fuzz.csv" in str(error) or "at most" in str(error)
