"""What a reader does with a report."""

from urllib.parse import urldefrag, urljoin

HOSTILE = "</script><script>alert(1)</script><img src=x>\"'&amp;{{7*7}}"
PHONE = {"width": 360, "height": 740}


def report(repo):
    done = repo.perfwatch("report", "-o", "site")
    assert done.code == 0, done.err
    return repo.path / "site"


def open_series(page, site):
    page.goto((site / "index.html").as_uri())
    page.locator("#series a").first.click()
    page.wait_for_url("**/series/*")


def open_engine(page, site):
    open_series(page, site)
    page.get_by_role("link", name="Latest engine").click()
    page.wait_for_url("**/engines/*")


def check_every_page(page, site):
    """Each fits a phone, and its links lead somewhere. Returns their text."""
    pages, reached, texts = {path.as_uri() for path in site.rglob("*.html")}, set(), []
    page.set_viewport_size(PHONE)
    for url in sorted(pages):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], url
        links = page.evaluate("[...document.querySelectorAll('a[href]')].map(a => a.getAttribute('href'))")
        targets = {urldefrag(urljoin(url, link)) for link in links}
        ids = set(page.evaluate("[...document.querySelectorAll('[id]')].map(found => found.id)"))
        assert {
            target.fragment for target in targets if target.url == url and "=" not in target.fragment
        } <= ids
        reached |= {target.url for target in targets}
        texts.append(page.inner_text("body"))
    assert reached == pages
    return texts
