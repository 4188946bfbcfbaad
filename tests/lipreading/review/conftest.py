import pytest

from benchmarks.browser import launch_chromium


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def browser_context(browser):
    """A context with isolated storage. The test fails if a page logs an error or requests another resource."""
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_subresource_request(request):
        if not request.is_navigation_request():
            errors.append(request.url)

    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("console", record_console_error)
        context.on("request", record_subresource_request)
        yield context
    assert not errors
