"""The process behind `serve_dashboard`: `tensorboard_process.py DIRECTORY LISTENING_DESCRIPTOR PARENT_ID`."""

__lazy_modules__ = ["tensorboard", "werkzeug.serving"]

import os
import sys
import threading
import time
from typing import Any

from tensorboard import default, main_lib, program
from werkzeug.serving import ThreadedWSGIServer

# By default TensorBoard smooths curves and crops their ends, which hides the starting model's score, and never
# refreshes. It takes these settings from the browser's storage only, so the root URL stores them and redirects.
START_PAGE = b"""<!DOCTYPE html><title>TensorBoard</title><script>
localStorage._ignoreYOutliers ??= "false";
localStorage._tb_global_settings ??= '{"autoReload": true, "ignoreOutliers": false}';
location.replace("/?smoothing=0" + (location.hash || "#custom_scalars&_smoothingWeight=0"));
</script>"""


def exit_with_parent(parent_id: int) -> None:
    """A killed run cannot terminate its children, so poll for reparenting."""
    while os.getppid() == parent_id:
        time.sleep(0.2)
    os._exit(0)


def add_start_page(app: Any) -> Any:
    def handle_request(environ: dict[str, Any], start_response: Any) -> Any:
        if environ["PATH_INFO"] != "/" or environ["QUERY_STRING"]:
            return app(environ, start_response)
        start_response("200 OK", [("Content-Type", "text/html; charset=utf-8")])
        return [START_PAGE]

    return handle_request


def serve_tensorboard(directory: str, descriptor: int) -> None:
    class InheritedServer(ThreadedWSGIServer, program.TensorBoardServer):
        def __init__(self, app: Any, flags: Any) -> None:
            super().__init__("127.0.0.1", 0, add_start_page(app), fd=descriptor)

        def get_url(self) -> str:
            return f"http://127.0.0.1:{self.port}/"

    main_lib.global_init()
    tensorboard = program.TensorBoard(plugins=default.get_plugins(), server_class=InheritedServer)
    tensorboard.configure(logdir=directory, window_title="Dragoman")
    tensorboard.launch()


if __name__ == "__main__":
    watchdog = threading.Thread(target=exit_with_parent, args=[int(sys.argv[3])], daemon=True)
    watchdog.start()
    serve_tensorboard(sys.argv[1], int(sys.argv[2]))
    watchdog.join()
