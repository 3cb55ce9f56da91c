"""`berth get groups` lists a vcjob by the name that its user gave it."""

from berth_query.job_names import job_title
from tests.cli.jobs.test_names import UID, day  # noqa: F401


def test_the_table_has_the_jobs_name_and_json_has_both(installation):
    listed = [line.split()[0] for line in installation.run("get", "groups").stdout.splitlines()]
    assert [it for it in listed if "tuning" in it] == ["lab/tuning", "lab/tuning-2"]
    jobs = {it["name"]: it["job"] for it in installation.json("get", "groups")}
    assert (jobs[f"lab/huge-{UID}"], jobs["lab/web-5d8f"]) == ("lab/huge", "lab/web-5d8f")


def test_the_group_that_volcano_makes_for_a_pod_keeps_its_name():
    assert job_title(f"lab/podgroup-{UID}") == f"lab/podgroup-{UID}"
