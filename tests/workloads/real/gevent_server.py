"""Serves the Flask application with a greenlet for each connection."""

import sys

from gevent import pywsgi, socket
from web import app

listener = socket.socket(fileno=int(sys.argv[1].removeprefix("fd://")))
pywsgi.WSGIServer(listener, app, log=None).serve_forever()
