"""`gpufs view` for the tests: starting it, asking it as a page would, and opening its page in Chromium."""

import contextlib
import ctypes
import http.client
import io
import os
import shutil
import subprocess
import tempfile
import urllib.parse

import numpy as np
from harness import MNT, eventually, links, picture

HOSTILE = "<img src=x onerror=document.title=1>&x=\"'%41+#?"


def response_on(link):
    """With its `body`."""
    with contextlib.closing(link):
        response = link.getresponse()
        response.body = response.read()
    return response


class Viewer:
    def __init__(self, process):
        self.process = process
        self.address = process.stdout.readline().decode().removesuffix("\n")
        self.parts = urllib.parse.urlsplit(self.address)

    def send(self, target, method="GET", **headers):
        """Gives the connection. The target goes as it is."""
        link = http.client.HTTPConnection("127.0.0.1", self.parts.port, timeout=60)
        link.request(method, target, headers={key.replace("_", "-"): text for key, text in headers.items()})
        return link

    def begin(self, route, path="", options="", **headers):
        query = urllib.parse.urlencode({"path": os.fsencode(path), "options": options})
        return self.send(f"{self.parts.path}{route}?{query}", **headers)

    def request(self, *arguments, **headers):
        return response_on(self.send(*arguments, **headers))

    def ask(self, *arguments, **headers):
        return response_on(self.begin(*arguments, **headers))

    def holds_mount(self):
        held = [os.readlink(f"/proc/{self.process.pid}/cwd"), *links(self.process.pid)]
        return any(path.startswith(str(MNT)) for path in held)

    def get(self, *arguments):
        response = self.ask(*arguments)
        assert response.status == 200, (arguments, response.status, response.body)
        return response.body

    def picture(self, path, options=""):
        return picture(io.BytesIO(self.get("picture", path, options)))


@contextlib.contextmanager
def viewing(*words, **options):
    # Another user may have no way to the build folder.
    with open(os.environ["GPUFS"], "rb") as program:
        process = subprocess.Popen(
            ["gpufs", "view", *words],
            executable=f"/proc/self/fd/{program.fileno()}",
            pass_fds=[program.fileno()],
            stdout=subprocess.PIPE,
            **options,
        )
    try:
        yield Viewer(process)
    finally:
        process.terminate()
        status = process.wait()
    assert status == 0, status


def attached(name, dtype, shape):
    """The memory of a linear buffer that is in the host's memory, attached for as long as this process lasts."""
    library, buffer = ctypes.CDLL(f"{os.environ['BUILD']}/libgpufs.so"), ctypes.POINTER(ctypes.c_void_p)()
    assert library.gpufs_attach(name.encode(), ctypes.byref(buffer)) == 0
    return np.frombuffer((ctypes.c_char * os.path.getsize(name)).from_address(buffer[0]), dtype).reshape(
        shape
    )


class Page:
    """Selenium's driver, with what the tests do to this page."""

    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def shows(self, selector, *texts):
        try:
            eventually(lambda: self.texts(selector) == list(texts))
        except AssertionError:
            raise AssertionError((selector, self.texts(selector), texts, self.texts("#message"))) from None

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)

    def press(self, keys):
        self.actions().send_keys(keys).perform()

    def point(self, x, y, selector="#canvas"):
        """Moves the mouse to some pixels from the element's middle."""
        self.actions().move_to_element_with_offset(self.find(selector), x, y).perform()

    def fragment(self):
        return dict(urllib.parse.parse_qsl(self.run("return location.hash.slice(1)")))

    def pixels(self, width, height):
        """The middle of the canvas."""
        script = """const [width, height] = arguments, canvas = document.getElementById("canvas");
            const x = Math.round((canvas.width - width) / 2), y = Math.round((canvas.height - height) / 2);
            return [...canvas.getContext("2d").getImageData(x, y, width, height).data]"""
        return np.array(self.run(script, width, height)).reshape(height, width, 4)[..., :3]

    def draws(self, expected, zoom=1):
        """Waits for a picture, gray or in colour, in the middle of the canvas."""
        expected = np.atleast_3d(expected).repeat(zoom, 0).repeat(zoom, 1)
        eventually(lambda: (self.pixels(expected.shape[1], expected.shape[0]) == expected).all())


@contextlib.contextmanager
def browsing(address, width=1280, height=800, scale=1):
    """Fails at the end if a script threw, or broke the content security policy."""
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Chromium's sandbox refuses root. Nothing but the page is to be reached.
    flags = (
        "headless no-sandbox disable-gpu disable-dev-shm-usage no-proxy-server disable-background-networking"
    )
    for flag in [
        *flags.split(),
        "disable-component-update",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.ignore_local_proxy_environment_variables()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # A process in the mount would keep it busy.
        before = os.getcwd()
        os.chdir(home)
        service = Service(shutil.which("chromedriver"), env=os.environ | {"HOME": home})
        driver = webdriver.Chrome(service=service, options=options)
        os.chdir(before)
        try:
            metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
            driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": home})
            driver.get(address)
            page = Page(driver)
            page.downloads = home
            yield page
            faults = [entry for entry in driver.get_log("browser") if entry["source"] != "network"]
            assert not faults, faults
        finally:
            driver.quit()
