"""A fairness job's decisions reach the job that takes it as a baseline."""


def test_the_same_rows_are_paired_though_the_report_holds_no_decisions(project):
    rows = "".join(f"{'ab'[row % 2]},{int(row % 3 == 0)}\n" for row in range(400))
    dataset = project.upload(f"group,chosen\n{rows}".encode())
    earlier = project.submit(project.fairness(dataset))
    assert project.report(earlier)["result"]["decisions"] is None
    report = project.report(project.submit(project.fairness(dataset, baseline_job_id=earlier)))
    assert report["result"]["attributes"][0]["changes"]["demographic_parity"]["paired"]
    assert report["verdict"] == "pass"
