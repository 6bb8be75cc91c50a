//! `diff`

use serde_json::Value;

use crate::scratch::{Scratch, assert_mentions};

fn functions(before: &str, after: &str) -> Vec<Value> {
    let scratch = Scratch::with(&[("before", before), ("after", after)]);
    scratch.json("unwinder diff before after --json")["functions"].as_array().unwrap().clone()
}

/// The samples with each function at the leaf, before and after.
fn self_samples(before: &str, after: &str) -> Vec<String> {
    let row = |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["self"]["samples"]);
    let mut rows: Vec<_> = functions(before, after).iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn a_longer_recording_of_the_same_work_shows_no_change() {
    for function in functions("main;f 300\nmain;g 700\n", "main;f 3000\nmain;g 7000\n") {
        assert_eq!(function["self"]["change"], 0.0);
        assert_eq!(function["total"]["within_noise"], true);
    }
}

#[test]
fn the_largest_change_comes_first() {
    let changes = functions("f 100\ng 450\nh 450\n", "f 500\ng 260\nh 240\n");
    assert_eq!(changes[0]["name"], "f");
    assert_eq!(
        (&changes[0]["self"]["before"], &changes[0]["self"]["after"]),
        (&0.1.into(), &0.5.into())
    );
}

#[test]
fn the_same_change_is_noise_in_few_samples_and_real_in_many() {
    assert_eq!(functions("f 50\ng 50\n", "f 55\ng 45\n")[0]["self"]["within_noise"], true);
    assert_eq!(functions("f 5000\ng 5000\n", "f 5500\ng 4500\n")[0]["self"]["within_noise"], false);
}

#[test]
fn functions_are_matched_though_lines_paths_and_versions_moved() {
    let before = "get (/v1/lib/python3.12/web/app.py:10) 1\nget (/v1/lib/python3.12/db/app.py:7) 2\n\
                  deflate (libz.so.1.2.13) 3\nsort (python3.12) 4\nwork (old.py:1) 5\n";
    let after = "get (/srv/v2/db/app.py:9) 20\nget (/srv/v2/web/app.py:31) 10\n\
                 deflate (libz-1a2b3c4d.so.1.3) 30\nsort (libpython3.13.so.1.0) 40\nwork (new.py:2) 50\n";
    let expected = ["deflate [3,30]", "get [1,10]", "get [2,20]", "sort [4,40]", "work [5,50]"];
    assert_eq!(self_samples(before, after), expected);
}

#[test]
fn namesakes_in_other_files_are_kept_apart() {
    let rows = self_samples("run (a.py:1) 1\nx (b.py:1) 2\n", "run (b.py:1) 3\ny (a.py:1) 4\n");
    assert_eq!(rows, ["run [0,3]", "run [1,0]", "x [2,0]", "y [0,4]"]);
}

#[test]
fn the_table_marks_noise_and_the_picture_colours_only_real_changes() {
    let scratch = Scratch::with(&[
        ("a", "grew 200\nshrank 600\nsame 200\n"),
        ("b", "grew 600\nshrank 195\nsame 205\n"),
    ]);
    let table = scratch.run("unwinder diff a b -o d.svg");
    assert_mentions(&table, &["+40.0   grew", "-40.5   shrank", "+0.5~  same"]);
    let svg = scratch.read("d.svg");
    let colour = |name: &str| -> Vec<u8> {
        let rest = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let colour = rest.split_once("rgb(").unwrap().1.split_once(')').unwrap().0;
        colour.split(',').map(|part| part.parse().unwrap()).collect()
    };
    let [grew, shrank, same] = ["grew", "shrank", "same"].map(colour);
    assert!(
        grew[0] > grew[2] + 100 && shrank[2] > shrank[0] + 100 && same[0].abs_diff(same[2]) < 10
    );
}
