mod damage;
mod format;
mod queries;
mod retention;
mod week;

use std::path::Path;

fn sql(folder: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(folder.join(super::database::DATABASE)).unwrap()
}

/// How many rows `SELECT * FROM {from}` has.
fn rows(folder: &Path, from: &str) -> i64 {
    sql(folder).query_row(&format!("SELECT count(*) FROM {from}"), [], |row| row.get(0)).unwrap()
}
