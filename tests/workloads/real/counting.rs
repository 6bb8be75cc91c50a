//! Fills a tree on a second thread.

use std::collections::BTreeMap;
use std::hint::black_box;

#[inline(never)]
fn count_words() -> usize {
    let mut counts = BTreeMap::new();
    for number in 0..5_000_000_u64 {
        *counts.entry((number * 7919 % 10_007).to_string()).or_insert(0) += 1;
    }
    counts.len()
}

#[inline(never)]
fn work() {
    black_box(count_words());
    let times = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    println!("cpu {}", times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9);
}

fn main() {
    std::thread::Builder::new().name("hot".into()).spawn(work).unwrap().join().unwrap();
}
