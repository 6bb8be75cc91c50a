"""A Flask application with one page, which takes some work to make."""

import flask
from harness import run

app = flask.Flask(__name__)
template = app.jinja_env.from_string("{% for row in rows %}<p>{{ row | upper }}</p>{% endfor %}")
rows = [f"row <{number}>" for number in range(500)]


def render():
    template.render(rows=rows)


@app.get("/")
def page():
    run(render, 0.02)
    return flask.jsonify(rows)
