"""Starts gunicorn without its function `run`, which a test would take for the harness's."""

from gunicorn.app.wsgiapp import WSGIApplication

WSGIApplication().run()
