from assay_app.reports.document import Account


def describe_lines(result):
    return Account("Line count", [], ["Each line is counted once."], [])


def lines_figures(result):
    return {"Lines": result.lines}
