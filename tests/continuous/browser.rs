//! The web page, in Chromium.

use unwinder_testkit::browser::Browser;
use unwinder_testkit::skip;

use crate::support::{Agent, Service, Store, assert_mentions, get};

/// Two intervals of CPU, side by side.
const LAST_DAY: &str = "#since=2026-01-10T00:00:00Z&until=2026-01-10T00:00:20Z";
const SHOWN: &str = "document.querySelector('#view:not([hidden])')";

/// Does something that loads a flame graph, and returns the text around that graph.
fn view_after(browser: &mut Browser, action: impl FnOnce(&mut Browser)) -> String {
    browser.eval("document.querySelector('#view')?.remove()");
    action(browser);
    browser.wait_until(SHOWN);
    let text = browser.eval(
        "new Promise((done) => {
            const view = document.querySelector('#view').contentDocument;
            const check = () => view.querySelector('#table td') && done(view.body.innerText);
            new MutationObserver(check).observe(view, { subtree: true, childList: true });
            check();
        })",
    );
    text.as_str().unwrap().to_owned()
}

/// Drags between two shares of the chart's width.
fn drag(browser: &mut Browser, from: f64, to: f64) {
    let [x, y, width, height] = browser.bounds("#chart");
    browser.drag((x + from * width, y + height / 2.0), (x + to * width, y + height / 2.0));
}

#[test]
fn a_drag_picks_a_range_and_a_name_filters_it() {
    let Some(mut browser) = skip::required(Browser::start()) else { return };
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    let whole = view_after(&mut browser, |browser| browser.open(&format!("{url}{LAST_DAY}")));
    assert_mentions(&whole, &["1,284", "View.get"]);
    assert_mentions(&browser.text("#legend"), &["api", "worker"]);
    assert_eq!(browser.eval("document.querySelectorAll('#chart path').length"), 2);

    assert_mentions(&view_after(&mut browser, |browser| drag(browser, 0.1, 0.45)), &["642"]);
    let of_api = view_after(&mut browser, |browser| browser.click("#legend button"));
    assert_mentions(&of_api, &["321", "service=api"]);
    let download = browser.eval("document.querySelector('#download').href");
    let folded = get(&format!("{}&format=folded", download.as_str().unwrap()), &[]).text();
    assert_eq!(Store::samples_in(&folded), 321);

    let back = view_after(&mut browser, |browser| drop(browser.eval("history.back()")));
    assert_mentions(&back, &["642", "all services"]);
    assert_eq!(browser.errors, [""; 0]);
    assert!(browser.requests.iter().all(|it| it.starts_with(&url) || it.starts_with("data:")));
}

#[test]
fn an_empty_range_says_where_the_data_is() {
    let Some(mut browser) = skip::required(Browser::start()) else { return };
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    for (state, words) in [
        ("#since=2025-01-01&until=2025-01-02", "The store ends at"),
        ("#since=&range=2026-01-03T00:00:00Z/2026-01-04T00:00:00Z", "no sample in that range"),
        ("#since=soon", "is not a time"),
    ] {
        browser.open(&format!("{url}{state}"));
        browser.wait_until(&format!(
            "document.querySelector('#status').innerText.includes('{words}')"
        ));
        assert_eq!(browser.eval(&format!("!{SHOWN}")), true);
    }
}

#[test]
fn two_ranges_of_a_live_agent_are_compared_behind_a_token() {
    let Some(mut browser) = skip::required(Browser::start()) else { return };
    let Some(mut service) = Service::start("<b>shop</b>") else { return };
    let store = Store::new();
    store.write("token", "0123456789abcdef");
    let mut agent = Agent::start(&store, &[&service], &["--listen", "0", "--token-file", "token"]);
    agent.store_samples(300);
    service.0.tell("render_pages");
    agent.store_samples(300);

    let url = agent.url().replace("//", "//me:0123456789abcdef@");
    view_after(&mut browser, |browser| browser.open(&format!("{url}#since=")));
    assert_eq!(browser.text("#legend"), "<b>shop</b>");
    view_after(&mut browser, |browser| drag(browser, 0.01, 0.2));
    browser.click("#compare");
    browser.wait_until("document.querySelector('#status').innerText.includes('Now drag')");
    let diff = view_after(&mut browser, |browser| drag(browser, 0.7, 0.99));
    assert_mentions(&diff, &["Before", "After", "parse_orders", "render_pages"]);
    assert_eq!(browser.eval("document.querySelectorAll('#chart rect').length"), 2);
}
