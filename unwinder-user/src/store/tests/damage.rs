//! One test for each way in which a store can be unfit for use.

use std::fs;
use std::path::Path;

use super::sql;
use crate::store::database::DATABASE;
use crate::store::testing::*;
use crate::store::{Error, Reader, Result, Selection, Writer};

fn closed_store() -> tempfile::TempDir {
    let (folder, writer) = store_of(&[interval(0, &[("api", 1, "main;work", 5)])]);
    writer.checkpoint().unwrap();
    folder
}

fn read(folder: &Path) -> Result<u64> {
    Ok(Reader::open(folder)?.profile(&Selection::default())?.profile.sample_count())
}

fn assert_damage_is_reported_and_kept(damage: impl FnOnce(&mut Vec<u8>)) {
    let folder = closed_store();
    let file = folder.path().join(DATABASE);
    let mut bytes = fs::read(&file).unwrap();
    damage(&mut bytes);
    fs::write(&file, &bytes).unwrap();
    let error = Writer::open(folder.path(), FOREVER).err();
    assert!(matches!(error, Some(Error::Damaged(_))), "{error:?}");
    assert!(matches!(read(folder.path()), Err(Error::Damaged(_))));
    assert!(fs::read(&file).unwrap() == bytes);
}

#[test]
fn an_emptied_file() {
    assert_damage_is_reported_and_kept(Vec::clear);
}

#[test]
fn a_file_cut_short() {
    assert_damage_is_reported_and_kept(|bytes| bytes.truncate(bytes.len() / 2));
}

#[test]
fn a_wrong_header() {
    assert_damage_is_reported_and_kept(|bytes| bytes[..16].fill(b'?'));
}

#[test]
fn overwritten_pages() {
    assert_damage_is_reported_and_kept(|bytes| bytes[3 * 4096..].fill(0x5a));
}

#[test]
fn the_database_of_another_program() {
    assert_damage_is_reported_and_kept(|bytes| bytes[68..72].fill(0));
}

#[test]
fn rows_that_make_no_sense() {
    for change in [
        "UPDATE counts SET samples = x'0a0608011201010000000000'",
        "UPDATE stacks SET callers = id",
        "UPDATE stacks SET frames = x'ff'",
        "UPDATE frames SET kind = 99",
        "UPDATE threads SET pid = -1",
        "UPDATE intervals SET mode = 'heap'",
        "DELETE FROM names",
    ] {
        let folder = closed_store();
        sql(folder.path()).execute(change, []).unwrap();
        assert!(matches!(read(folder.path()), Err(Error::Damaged(_))), "{change}");
    }
}

#[test]
fn a_later_format() {
    let folder = closed_store();
    sql(folder.path()).pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(read(folder.path()), Err(Error::Format(2))));
    assert!(matches!(Writer::open(folder.path(), FOREVER), Err(Error::Format(2))));
}

#[test]
fn a_store_that_another_writer_holds() {
    let (folder, writer) = store_of(&[]);
    assert!(matches!(Writer::open(folder.path(), FOREVER), Err(Error::InUse)));
    drop(writer);
    assert!(Writer::open(folder.path(), FOREVER).is_ok());
}

#[test]
fn a_creation_that_was_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("history.db.new"), "half").unwrap();
    assert!(matches!(read(folder.path()), Err(Error::Missing)));
    let _writer = Writer::open(folder.path(), FOREVER).unwrap();
    assert_eq!(read(folder.path()).unwrap(), 0);
}
