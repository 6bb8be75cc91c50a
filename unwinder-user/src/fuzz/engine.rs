//! Feeds a target: from libFuzzer under `cargo xtask fuzz`, else with a few seeded changes.

/// Reads one input, checks what came of it, and says whether the input was accepted.
pub type Target = fn(&[u8]) -> bool;

pub fn explore(seeds: &[Vec<u8>], target: Target) {
    for (number, seed) in seeds.iter().enumerate() {
        assert!(target(seed), "seed {number} is refused, so its variants would test nothing");
    }
    vary(seeds, target);
}

#[cfg(not(fuzzing))]
fn vary(seeds: &[Vec<u8>], target: Target) {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in seeds.iter().cycle().take(300) {
        let mut input = seed.clone();
        for _ in 0..rng.usize(1..8) {
            input[rng.usize(..seed.len())] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
        }
        target(&input);
    }
}

#[cfg(fuzzing)]
fn vary(seeds: &[Vec<u8>], target: Target) {
    use std::ffi::{CString, c_char, c_int};

    type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, words: *mut *mut *mut c_char, each: Callback);
    }
    static TARGET: std::sync::OnceLock<Target> = std::sync::OnceLock::new();
    /// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
    unsafe extern "C" fn each(bytes: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes a buffer of its own, which is never null.
        TARGET.wait()(unsafe { std::slice::from_raw_parts(bytes, length) });
        0
    }

    TARGET.set(target).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{number}"), seed).unwrap();
    }
    let seconds = std::env::var("UNWINDER_FUZZ_SECONDS").unwrap();
    let line = format!("fuzz -max_total_time={seconds} -timeout=20 -rss_limit_mb=1024 corpus");
    let mut words: Vec<_> =
        line.split(' ').map(|it| CString::new(it).unwrap().into_raw()).collect();
    // SAFETY: the words are C strings that are never freed, and the call ends the process.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut words.as_mut_ptr(), each) };
}
