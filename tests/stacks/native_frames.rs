//! The native frames that other unwinders break on.

use unwinder_testkit::assert_alone;

use crate::recorded::Recorded;
use crate::session::{Session, record, workload};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const FOREIGN_CALL: &str = if IS_ARM { "ffi_call_SYSV" } else { "ffi_call_unix64" };
const SYSTEM_CALL: &str = if IS_ARM { "el0_svc_[k]" } else { "do_syscall_64" };
const PAGE_FAULT: &str = if IS_ARM { "el0_da" } else { "asm_exc_page_fault" };

/// A true stack through `native_case.py`.
fn under_work<'a>(native: &[&'a str]) -> Vec<&'a str> {
    [&["<module>", "run", "work"], native].concat()
}

fn case(session: Session, function: &str) -> Option<Recorded> {
    let python = unwinder_testkit::skip::required(unwinder_testkit::pythons::get("3.13"))?;
    Some(session.launch(&workload(&python, &format!("native_case.py {function}"))))
}

/// The first frame names the case.
#[track_caller]
fn assert_case(native: &[&str]) {
    let Some(recorded) = case(Session::new(), native[0]) else { return };
    recorded.assert_hot_stack(&under_work(native));
    recorded.assert_kernel_used("dwarf");
}

/// Samples fall in each of the frames from the `first` on.
#[track_caller]
fn assert_spread(recorded: &Recorded, native: &[&str], first: usize) {
    recorded.assert_hot(0.99, |outline| {
        (first..=native.len()).any(|depth| outline == under_work(&native[..depth]))
    });
    assert!(
        recorded
            .hot_outlines()
            .contains_key(&under_work(native).into_iter().map(str::to_owned).collect::<Vec<_>>())
    );
}

#[test]
fn every_frame_from_the_entry_point_to_the_leaf_is_in_its_place() {
    let recorded = record(&python!("3.13"), "callback.py");
    let commonest = recorded.hot().max_by_key(|stack| stack.count).unwrap();
    let names: Vec<_> =
        commonest.frames.iter().map(|frame| frame.split(" (").next().unwrap()).collect();
    let eval = "_PyEval_EvalFrameDefault";
    let runs: [&[&str]; 4] = [
        &["Py_BytesMain", "Py_RunMain"],
        &["PyEval_EvalCode", eval, "<module>", "run", "main"],
        &[FOREIGN_CALL, "sort_rows"],
        &[eval, "compare"],
    ];
    let places = runs.map(|run| names.windows(run.len()).position(|window| window == run));
    assert!(places.iter().all(Option::is_some) && places.is_sorted(), "{names:?}");
    assert_eq!((names[0], &names[names.len() - 2..]), ("_start", &[FOREIGN_CALL, "checksum"][..]));
}

#[test]
fn plt_stubs() {
    let Some(recorded) = case(Session::new(), "through_plt") else { return };
    let (caller, stub, callee) =
        (["through_plt"], ["through_plt", "tiny@plt"], ["through_plt", "tiny"]);
    let truths = [under_work(&caller), under_work(&stub), under_work(&callee)];
    recorded.assert_hot(0.99, |outline| truths.iter().any(|truth| outline == truth));
    assert!(recorded.hot_share("tiny@plt") > 0.0, "{:#?}", recorded.hot_outlines());
}

#[test]
fn lazy_binding() {
    let Some(recorded) = case(Session::new().env("LD_BIND_NOT", "1"), "lazy_binding") else {
        return;
    };
    let truth = under_work(&["lazy_binding", "calls_lazily"]);
    // The stub, or the head of the PLT, which has no name.
    let is_stub =
        |rest: &[&str]| matches!(rest, [stub] if *stub == "rand@plt" || stub.starts_with("0x"));
    recorded.assert_hot(0.99, |outline| {
        outline.strip_prefix(&truth[..]).is_some_and(|rest| rest.is_empty() || is_stub(rest))
    });
    assert!(recorded.hot_share("(ld-linux") > 0.5);
}

#[test]
fn the_vdso() {
    let Some(recorded) = case(Session::new(), "read_clock") else { return };
    assert_spread(
        &recorded,
        &["read_clock", "clock_gettime@plt"][..1 + usize::from(recorded.hot_share("@plt") > 0.0)],
        1,
    );
    // On aarch64, the loop and the C library take up to half of the instructions.
    assert!(recorded.hot_share("([vdso])") > 0.25, "{:#?}", recorded.hot_outlines());
}

#[test]
fn signal_handlers() {
    for function in ["in_signal_handler", "on_signal_stack"] {
        let Some(recorded) = case(Session::new().env("HOT_SECONDS", "1"), function) else { return };
        recorded.assert_hot_stack(&under_work(&[
            function,
            "handle",
            "interrupted",
            "on_signal",
            "checksum",
        ]));
    }
}

/// The tests' libraries sign theirs wherever the CPU can.
#[test]
#[cfg(target_arch = "aarch64")]
fn signed_return_addresses() {
    use anyhow::Context;
    let has_signatures = unwinder_common::arch::address_bits() < 55;
    require!(has_signatures.then_some(()).context("this CPU has no pointer authentication"));
    assert_case(&["with_cold_part", "rarely", "checksum"]);
}

#[test]
fn alloca() {
    assert_case(&["with_alloca", "allocating", "checksum"]);
}

#[test]
fn a_realigned_stack() {
    assert_case(&["realigned", "aligning", "checksum"]);
}

#[test]
fn a_huge_frame_that_is_mostly_untouched() {
    assert_case(&["huge_frame", "checksum"]);
}

#[test]
fn prologues_and_epilogues() {
    let Some(recorded) = case(Session::new(), "prologues") else { return };
    assert_spread(&recorded, &["prologues", "outer_step", "inner_step"], 1);
}

#[test]
fn inside_a_system_call() {
    let Some(recorded) = case(Session::new(), "system_call") else { return };
    recorded.listing(&[SYSTEM_CALL]).assert_hot_stack(&under_work(&["system_call", SYSTEM_CALL]));
}

#[test]
fn inside_a_page_fault() {
    let Some(recorded) = case(Session::new(), "page_faults") else { return };
    assert_spread(&recorded.listing(&[PAGE_FAULT]), &["page_faults", PAGE_FAULT], 1);
}

#[test]
fn a_cold_part_has_its_functions_name() {
    assert_case(&["with_cold_part", "rarely", "checksum"]);
}

#[test]
fn cpp_names_are_demangled() {
    assert_case(&["in_cpp", "shop::Basket<int>::total(int)", "checksum"]);
}

#[test]
fn a_rule_is_derived_from_the_prologue_of_bare_assembly() {
    let Some(recorded) = case(Session::new(), "derivable") else { return };
    recorded.assert_hot_stack(&under_work(&["derivable"]));
    recorded.assert_kernel_used("prologue");
}

#[test]
fn an_expression_that_no_compact_rule_holds_is_run_by_the_agent() {
    let Some(recorded) = case(Session::new(), "with_expression") else { return };
    recorded.assert_hot_stack(&under_work(&["with_expression"]));
    assert!(recorded.stat("/finished_in_agent") as f64 > 0.9 * recorded.expected_samples);
}

#[test]
fn assembly_that_tells_nothing_keeps_its_leaf_and_the_python_stack_and_is_marked() {
    // On 3.15 the frame pointer would lead somewhere, past the caller.
    for version in ["3.13", "3.15"] {
        let recorded = record(&python!(version), "native_case.py underivable");
        recorded.assert_hot_stack(&[
            "[incomplete: no-unwind-info]",
            "<module>",
            "run",
            "work",
            "underivable",
        ]);
        assert!(recorded.stderr.contains("Add CFI"), "{}", recorded.stderr);
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_never_get_each_others_rules() {
    let recorded = record(&python!("3.13"), "reloading.py");
    recorded.assert_hot_stacks(&[
        &["<module>", "run", "first", "first_outer", "first_inner"],
        &["<module>", "run", "second", "second_outer", "second_inner"],
    ]);
}

#[test]
fn frame_pointers_and_tables_agree_where_there_are_both() {
    for (method, steps, unused) in
        [("fp", "frame_pointer", "dwarf"), ("dwarf", "dwarf", "frame_pointer")]
    {
        let recorded = Session::new()
            .options(&format!("--unwind {method}"))
            .launch(&workload(&python!("3.15"), "pure.py"));
        // A helper's first and last instructions have no frame.
        let recorded = if method == "fp" {
            recorded.hiding("[incomplete: no-frame-pointer]")
        } else {
            recorded
        };
        recorded.assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
        assert!(recorded.hot_share("[incomplete") < 0.5);
        recorded.assert_kernel_used(steps);
        assert_eq!(recorded.stat(&format!("/steps/{unused}")), 0);
    }
}

#[test]
fn frame_pointers_alone_invent_nothing_where_there_are_none() {
    let recorded =
        Session::new().options("--unwind fp").launch(&workload(&python!("3.13"), "callback.py"));
    recorded.assert_hot_stack(&[
        "[incomplete: no-frame-pointer]",
        "<module>",
        "run",
        "main",
        "compare",
        "checksum",
    ]);
}

#[test]
fn once_the_code_has_been_seen_the_kernel_finishes_the_samples() {
    let recorded = Session::new()
        .env("HOT_SECONDS", "3")
        .attach(&workload(&python!("3.13"), "pure.py --wait"));
    recorded.assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
    // The interpreter's exit runs new code too.
    let at_exit = recorded.stat("/samples") - recorded.hot().map(|stack| stack.count).sum::<u64>();
    assert_alone!(
        recorded.stat("/finished_in_agent") <= at_exit + recorded.stat("/samples") / 100,
        "{}",
        recorded.stats
    );
}
