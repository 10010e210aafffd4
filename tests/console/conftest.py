import pytest
from playwright.sync_api import expect, sync_playwright

from tests.needs import program
from tests.workspace import workspace  # noqa: F401

PATIENCE = 240_000
"""Milliseconds. It only bounds a failure."""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, service):
    """Fails its test on a console error, or on a request that would leave the service."""
    with browser.new_context(base_url=service.url) as context:
        context.set_default_timeout(PATIENCE)
        page, outside = context.new_page(), []
        page.errors = []
        page.on(
            "console",
            lambda message: message.type in ("error", "warning") and page.errors.append(message.text),
        )
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("dialog", lambda dialog: dialog.accept())
        page.on(
            "request",
            lambda request: (
                request.url.startswith((f"{service.url}/", "data:")) or outside.append(request.url)
            ),
        )
        yield page
    assert (page.errors, outside) == ([], [])


@pytest.fixture
def console(page, service):
    page.goto(f"/#key={service.key}")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    return page
