//! The HTML view, used with mouse and keys in real Chromium.

use serde_json::json;
use unwinder_testkit::browser::Browser;
use unwinder_testkit::skip;

use crate::scratch::{FOLDED, PERF_TEXT, Scratch, assert_mentions};

const ROW: f64 = 20.0;

pub struct Page {
    pub browser: Browser,
    pub scratch: Scratch,
}

impl Page {
    /// Runs a line that writes `page.html`, and opens that.
    pub fn of(scratch: Scratch, line: &str) -> Option<Self> {
        let browser = skip::required(Browser::start())?;
        scratch.run(line);
        let mut page = Self { browser, scratch };
        page.open("");
        Some(page)
    }

    fn of_report(text: &str) -> Option<Self> {
        Self::of(Scratch::with(&[("in", text)]), "unwinder report in -o page.html")
    }

    fn open(&mut self, fragment: &str) {
        self.browser.open(&self.scratch.url(&format!("page.html{fragment}")));
        self.browser.wait_until("document.body.dataset.ready");
    }

    /// The text of each row of a table, its cells joined by spaces.
    pub fn rows(&mut self, table: &str) -> Vec<String> {
        let rows = self.browser.eval(&format!(
            "[...document.querySelectorAll('{table} tbody tr')].map((row) => [...row.cells]
                .flatMap((cell) => [...cell.childNodes]).map((node) => node.textContent.trim())
                .filter(Boolean).join(' '))"
        ));
        serde_json::from_value(rows).unwrap()
    }

    /// A point in the graph that `figure` counts from one, `across` being from 0 to 1.
    fn point(&mut self, figure: u8, across: f64, depth: u8) -> (f64, f64) {
        let [x, y, width, _] = self.browser.bounds(&format!("figure:nth-child({figure}) canvas"));
        (x + across * width, y + ROW * (f64::from(depth) + 0.5))
    }

    pub fn tooltip(&mut self, figure: u8, across: f64, depth: u8) -> String {
        let point = self.point(figure, across, depth);
        self.browser.hover(point);
        self.browser.text("#tooltip")
    }

    /// Red, green and blue, at the top edge of a box, where there is no text.
    fn colour(&mut self, across: f64, depth: u8) -> [i32; 3] {
        let y = ROW * f64::from(depth) + 3.0;
        let pixel = self.browser.eval(&format!(
            "((it) => [...it.getContext('2d').getImageData(it.width * {across}, {y}, 1, 1).data].slice(0, 3))
                (document.querySelector('.flame canvas'))"
        ));
        serde_json::from_value(pixel).unwrap()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.browser.errors, [""; 0]);
            let is_local = |url: &String| url.starts_with("data:") || url.contains("/page.html");
            assert!(self.browser.requests.iter().all(is_local), "{:?}", self.browser.requests);
        }
    }
}

#[test]
fn the_graph_colours_kinds_and_zooms_by_mouse_and_keys() {
    let Some(mut page) = Page::of_report(FOLDED) else { return };
    assert_mentions(&page.browser.text("#facts"), &["1,000", "99.0%"]);
    let [python, native, kernel] = [(0.2, 3), (0.2, 5), (0.85, 6)].map(|(x, y)| page.colour(x, y));
    assert!(python[2] > python[0] && native[0] > native[2], "{python:?} {native:?}");
    assert!(kernel[1] > kernel[0].max(kernel[2]), "{kernel:?}");

    assert_mentions(&page.tooltip(1, 0.6, 3), &["rank", "/app/shop.py", "30.0%", "300 samples"]);
    let rank = page.point(1, 0.6, 3);
    page.browser.drag(rank, rank);
    assert_mentions(&page.tooltip(1, 0.05, 5), &["Item.price"]);
    page.browser.press("Escape");
    assert_mentions(&page.tooltip(1, 0.05, 5), &["deflate"]);

    ["ArrowRight", "ArrowDown", "Enter"].iter().for_each(|key| page.browser.press(key));
    assert_mentions(&page.browser.text("#details h2"), &["os_write"]);
    assert_mentions(&page.tooltip(1, 0.05, 7), &["vfs_write"]);
}

#[test]
fn views_inversion_lines_and_search_change_what_is_shown() {
    let Some(mut page) = Page::of_report(FOLDED) else { return };
    for (key, outermost) in [("2", "_start"), ("1", "<module>"), ("i", "deflate"), ("3", "pack")] {
        page.browser.press(key);
        assert_mentions(&page.tooltip(1, 0.2, 1), &[outermost]);
    }
    page.browser.click("#lines");
    assert_mentions(&page.tooltip(1, 0.2, 2), &["main:21"]);

    page.browser.click("#views button[value=native]");
    page.browser.press("/");
    page.browser.type_text("EvalFrame");
    assert_eq!(page.browser.text("#matched"), "99.0% in 1 function", "recursion counts once");
    page.browser.press("Escape");
    page.browser.press("/");
    page.browser.type_text("libz|/nothing(|WRITE");
    assert_eq!(page.browser.text("#matched"), "65.0% in 4 functions");
    assert_eq!(page.rows("#table").len(), 4);
}

#[test]
fn the_table_sorts_and_leads_to_callers_callees_and_lines() {
    let Some(mut page) = Page::of_report(FOLDED) else { return };
    assert_eq!(
        page.rows("#table")[..2],
        ["50.0% 50.0% deflate libz.so.1", "30.0% 30.0% Item.price items.py"]
    );
    page.browser.click("#sort-total");
    assert_eq!(page.rows("#table")[..2], ["100.0% <module> shop.py", "99.0% main shop.py"]);
    page.browser.click("#table tbody tr:nth-child(2)");
    assert_eq!(page.rows("#callers"), ["99.0% <module> shop.py"]);
    assert_eq!(
        page.rows("#callees"),
        ["50.0% pack shop.py", "30.0% rank shop.py", "19.0% save shop.py"]
    );
    page.browser.click("#callees tbody tr:nth-child(3)");
    let splits = page
        .browser
        .eval("[...document.querySelectorAll('#source td.split')].map((it) => it.title)");
    assert_eq!(splits, json!(["kernel: 15.0% · 150 samples", "interpreter: 4.0% · 40 samples"]));
    page.browser.click("#tabs button[value=lines]");
    assert_eq!(page.rows("#table")[0], "50.0% 50.0% shop.py:8 pack");
}

#[test]
fn a_module_built_into_the_interpreter_counts_as_native() {
    let call = "_PyEval_EvalFrameDefault (python3);f (/a.py:1)";
    let text = format!(
        "{call};sre_search (python3);PyMem_Malloc (python3) 3\n{call};PyMem_Malloc (python3) 1\n"
    );
    let Some(mut page) = Page::of_report(&text) else { return };
    let split = page.browser.eval("document.querySelector('#source td.split').title");
    assert_eq!(split, "interpreter: 25.0% · 1 sample\nnative: 75.0% · 3 samples");
}

#[test]
fn time_process_and_thread_filter_the_samples() {
    let Some(mut page) = Page::of_report(PERF_TEXT) else { return };
    let [_, y, width, _] = page.browser.bounds("#timeline");
    page.browser.drag((width * 0.55, y + 30.0), (width * 0.85, y + 30.0));
    assert_mentions(&page.browser.text("#scope"), &["3 samples"]);
    assert_eq!(page.rows("#table")[0], "100.0% 100.0% vfs_read");
    page.browser.click("#reset");
    for (list, choice, samples) in
        [("thread", "io pool", "3 samples"), ("process", "cc", "1 sample")]
    {
        page.browser.eval(&format!(
            "((list) => {{
                list.value = [...list.options].find((it) => it.text.includes('{choice}')).value;
                list.dispatchEvent(new Event('change'));
            }})(document.getElementById('{list}'))"
        ));
        assert_eq!(page.browser.text("#scope"), samples);
    }
}

#[test]
fn the_fragment_restores_the_view_and_a_wrong_one_does_no_harm() {
    let Some(mut page) = Page::of_report(FOLDED) else { return };
    let paper = "getComputedStyle(document.body).backgroundColor";
    let light = page.browser.eval(paper);
    ["2", "i", "t", "ArrowDown", "ArrowRight", "Enter", "/", "p"]
        .iter()
        .for_each(|key| page.browser.press(key));
    let seen = |page: &mut Page| {
        (page.tooltip(1, 0.1, 1), page.browser.text("#panels"), page.browser.eval(paper))
    };
    let before = seen(&mut page);
    assert!(before.0.contains("Item.price") && before.2 != light, "{before:?}");
    let fragment = page.browser.eval("location.hash");
    page.open(fragment.as_str().unwrap());
    assert_eq!(seen(&mut page), before);

    page.open("#view=__proto__&func=9999&thread=7&side=1&zoom=x.77&sort=?&search=/(/&from=-1");
    assert_mentions(&page.tooltip(1, 0.1, 1), &["<module>"]);
}

#[test]
fn markup_in_names_stays_text() {
    let name = "</script><!--<img src=x onerror=window.hacked=1>]]>&amp";
    let scratch = Scratch::with(&[("<img src=y>", &format!("{name} (/<b>x</b>.py:1) 5\n"))]);
    let Some(mut page) =
        Page::of(scratch, "unwinder report '<img src=y>' -o page.html -o page.html.svg")
    else {
        return;
    };
    assert_mentions(&page.tooltip(1, 0.5, 1), &[name, "/<b>x</b>.py"]);
    assert_eq!(page.browser.text("#title"), "<img src=y>");
    let harm = "[window.hacked ?? 0, document.querySelectorAll('img, parsererror').length]";
    assert_eq!(page.browser.eval(harm), json!([0, 0]));
    page.browser.open(&page.scratch.url("page.html.svg"));
    assert_eq!(page.browser.eval(harm), json!([0, 0]));
    assert_mentions(
        page.browser.eval("document.getElementById('frames').textContent").as_str().unwrap(),
        &[name],
    );
}

#[test]
fn a_hundred_thousand_stacks_and_a_very_deep_one_add_up() {
    let stack = |index: u32| {
        let frames = format!("{index:05}")
            .chars()
            .zip(1..)
            .map(|(digit, line)| format!("f{digit} (a.py:{line})"))
            .collect::<Vec<_>>();
        format!("{} 1\n", frames.join(";"))
    };
    let text = format!(
        "{}{} 100000\n",
        String::from_iter((0..100_000).map(stack)),
        "deep;".repeat(20_000)
    );
    let Some(mut page) = Page::of_report(&text) else { return };
    // Of five digits, at least one is a given digit in 1 - 0.9^5 of all cases.
    assert_eq!(page.rows("#table")[1], "5.0% 20.5% f0 a.py");
    page.browser.press("i");
    assert_mentions(&page.tooltip(1, 0.502, 2), &["1,000 samples"]);
    page.browser.eval("document.querySelector('.flame').scrollTop = 1e9");
    assert_mentions(&page.tooltip(1, 0.2, 3), &["deep", "100,000 samples"]);
}

#[test]
fn a_diff_colours_real_changes_and_can_show_what_is_gone() {
    let files = [("a", "grew 200\nsame 300\ngone 500\n"), ("b", "grew 1390\nsame 610\n")];
    let Some(mut page) = Page::of(Scratch::with(&files), "unwinder diff a b -o page.html") else {
        return;
    };
    let (grew, same) = (page.colour(0.3, 1), page.colour(0.9, 1));
    assert!(grew[0] > grew[2] + 100 && (same[0] - same[2]).abs() < 15, "{grew:?} {same:?}");
    assert_mentions(&page.tooltip(1, 0.9, 1), &["same", "30.0%", "30.5%", "within noise"]);
    assert_eq!(page.rows("#table")[0], "−50.0 50.0% −50.0 gone");
    page.browser.click("#sides button");
    let gone = page.colour(0.8, 1);
    assert!(gone[2] > gone[0] + 100, "{gone:?}");
}
