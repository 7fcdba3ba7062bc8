import http.client
import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from selenium import webdriver

from felsight import xpfs

INK = """
return [...document.querySelectorAll("canvas")].map((canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.filter(Boolean).length);
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromedriver"):
        pytest.skip("Chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = (
        "headless=new window-size=1920,1080 disable-background-networking disable-component-update "
        "disable-sync"
    )
    for flag in [
        *flags.split(),
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def text(browser, selector):
    return " | ".join(element.text for element in browser.find_elements("css selector", selector))


def test_the_streaking_page_draws_pauses_resets_and_says_when_data_stop(
    browser, with_page, pusher, message, shots, until
):
    Path("ring.toml").write_text("energy_start_ev = 280")
    sender, url = pusher()
    process, address, state = with_page("streaking live", url, "--instrument ring.toml")
    browser.get(address)
    sender.send(message(shots[:256]))
    until(lambda: text(browser, "#shots") == "256" and "Restored" in text(browser, "h2"))
    assert [ink > 10_000 for ink in browser.execute_script(INK)] == [True] * 5
    assert [number for number, tube in enumerate(state()["panels"][2]["tubes"], 1) if tube["fault"]] == [5]
    assert all(
        name.startswith(address)
        for name in browser.execute_script(
            "return performance.getEntriesByType('resource').map((r) => r.name)"
        )
    )
    until(lambda: "No data for" in text(browser, "#alert"))

    browser.find_element("id", "pause").click()
    sender.send(message(shots[:64]))
    until(lambda: state()["shots"] == 320 and "No data" not in text(browser, "#alert"))
    assert (text(browser, "#shots"), "Paused" in text(browser, "#alert")) == ("256", True)
    browser.find_element("id", "pause").click()
    until(lambda: text(browser, "#shots") == "320")
    browser.find_element("id", "reset").click()
    until(lambda: text(browser, "#shots") == "0")
    assert browser.get_log("browser") == []
    process.terminate()
    assert "320 shots analysed" in process.communicate(timeout=60)[0]
    until(lambda: "does not answer" in text(browser, "#alert"))


def test_the_xpfs_page_shows_the_error_bar_shrink(browser, with_page, pusher, message, until):
    frames = xpfs.simulate(2200, light=xpfs.Light(kbar=(0.5, 0.5)), shape=(60, 60)).adu
    sender, url = pusher()
    _, address, state = with_page("xpfs live", url, "--detector paper")
    browser.get(address)

    def errors():
        return [
            error
            for panel in state()["panels"][4:5]
            for series in panel["series"]
            for error in series["error"]
        ]

    for sent, part in enumerate((frames[:1100], frames[1100:]), 1):
        sender.send(message(part))
        until(lambda: len(errors()) == sent)  # noqa: B023
    assert errors()[1] == pytest.approx(errors()[0] / 2**0.5, rel=0.2)
    until(lambda: "β: 0." in text(browser, "h2"))
    assert [ink > 10_000 for ink in browser.execute_script(INK)] == [True] * 6


def test_stalled_browsers_and_other_sites_cannot_disturb_the_run(with_page, pusher, message, shots, until):
    sender, url = pusher()
    _, address, state = with_page("streaking live", url)
    place = urlsplit(address).hostname, urlsplit(address).port
    with socket.create_connection(place) as silent, socket.create_connection(place) as deaf:
        silent.sendall(b"GET /sta")
        deaf.sendall(b"GET /state HTTP/1.1\r\nHost: localhost\r\n\r\n")
        sender.send(message(shots[:128]))
        until(lambda: state()["shots"] == 128)
    for method, path, headers in (
        ("POST", "/reset", {"Origin": "http://other.invalid"}),
        ("GET", "/state", {"Host": "other.invalid"}),
    ):
        connection = http.client.HTTPConnection(*place)
        connection.request(method, path, headers=headers)
        assert connection.getresponse().status == 403
    assert state()["shots"] == 128


def test_the_live_demo_starts_both_ends(felsight):
    assert felsight("demo --live --port 0 --max-shots 100")["failed"].keys() == {"4", "11"}
