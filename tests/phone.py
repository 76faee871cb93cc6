"""Measures pages on an emulated phone. A Chromium window cannot be narrower than 500 pixels."""

PHONE_WIDTH = 390


def open_phone_page(desktop_page, url):
    """Return a page of the browser of `desktop_page` that shows `url` under device emulation."""
    viewport = {"width": PHONE_WIDTH, "height": 844}
    page = desktop_page.context.browser.new_page(viewport=viewport, is_mobile=True, has_touch=True)
    page.goto(url)
    assert page.evaluate("window.innerWidth") == PHONE_WIDTH  # It grows if the page is zoomed out.
    return page


def list_overflowing_elements(page):
    """Return the tag and class of each HTML element whose content is wider than it."""
    return page.locator("html, body *:not(svg *)").evaluate_all(
        """elements => elements
            .filter(element => element.clientWidth && element.scrollWidth > element.clientWidth + 1)
            .map(element => `${element.localName} ${element.className}`)"""
    )


def measure_label_heights(page):
    """Return the rendered line height in pixels of each visible SVG label."""
    return page.locator("svg text").evaluate_all(
        """labels => labels
            .map(label => label.getBoundingClientRect()[
                label.hasAttribute("transform") ? "width" : "height"])
            .filter(Boolean)"""
    )
