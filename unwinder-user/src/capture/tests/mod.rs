//! The shared walkers on real processes, without the kernel program and without privileges.

mod replay;
mod single_step;
mod tracee;

#[test]
fn the_manual_explains_each_reason_for_an_incomplete_stack() {
    let manual =
        std::fs::read_to_string(unwinder_testkit::checkout("docs/troubleshooting.md")).unwrap();
    for reason in unwinder_common::Stop::REASONS {
        let row = format!("| `{}` |{} |", reason.name(), reason.meaning());
        assert!(manual.contains(&row), "missing: {row}");
    }
}
