//! The live terminal view.

mod draw;
mod history;
mod model;
mod screen;
mod side_output;
mod table;
mod tally;

pub use model::{Model, Request};
pub use screen::Screen;
pub use side_output::SideOutput;
pub use table::Tab;
