//! Programs from PyPI, doing what they do in production.

use crate::session::record;

#[test]
fn ordinary_work_is_complete() {
    for version in ["3.11", "3.13", "3.14"] {
        let recorded =
            record(&require!(python!(version).with_packages("numpy", &["numpy"])), "real_work.py");
        recorded.assert_complete(0.995);
    }
}

#[test]
fn a_matrix_product_has_complete_stacks() {
    let recorded =
        record(&require!(python!("3.13").with_packages("numpy", &["numpy"])), "matrix_product.py");
    recorded.assert_hot_stack(&["<module>", "run", "work"]);
    recorded.assert_kernel_used("prologue");
}
