//! Creates and opens the store's files.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::{Error, Result};

pub const FORMAT: i32 = 1;
pub const DATABASE: &str = "history.db";
const LOCK: &str = "agent.lock";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Unwd");
const PATIENCE: Duration = Duration::from_secs(10);

/// Makes the folder if need be, and holds it against other agents until the file is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A folder with other things in it, such as /tmp, is not ours to close.
    if fs::read_dir(folder)?.next().is_none() && is_ours(&fs::metadata(folder)?) {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    let lock = private_file().create(true).open(folder.join(LOCK))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Error::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Opens the store for the holder of its lock. Nothing is written to a store that fails the check.
pub fn open_or_create(folder: &Path) -> Result<Connection> {
    match fs::symlink_metadata(folder.join(DATABASE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(folder)?,
        Err(error) => return Err(error.into()),
        Ok(file) if !is_ours(&file) => return Err(Error::Foreign(file.uid())),
        Ok(_) => {}
    }
    let connection = open(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Error::damaged(verdict.lines().last().unwrap_or_default()));
    }
    // A store that was copied or unpacked here may have become readable to others.
    for ending in ["", "-wal", "-shm"] {
        let file = folder.join(format!("{DATABASE}{ending}"));
        fs::set_permissions(file, Permissions::from_mode(0o600))?;
    }
    Ok(connection)
}

pub fn open(folder: &Path, access: OpenFlags) -> Result<Connection> {
    let length = match fs::metadata(folder.join(DATABASE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::Missing),
        metadata => metadata?.len(),
    };
    // SQLite would take an empty file for a new database, and delete its log.
    if length == 0 {
        return Err(Error::damaged(format!("{DATABASE} is empty")));
    }
    // Opening the file to find out would drop the locks that SQLite holds in this process.
    rustix::fs::accessat(
        rustix::fs::CWD,
        folder.join(DATABASE),
        rustix::fs::Access::READ_OK,
        rustix::fs::AtFlags::EACCESS,
    )
    .map_err(std::io::Error::from)?;
    let connection = connect(&folder.canonicalize()?.join(DATABASE), access)?;
    // Closing must not write to a damaged store. It also keeps the log's files, without which
    // nobody could read the store on a full disk.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if pragma(&connection, "application_id")? != i64::from(APPLICATION_ID) {
        return Err(Error::damaged(format!("{DATABASE} is some other program's database")));
    }
    match pragma(&connection, "user_version")? as i32 {
        FORMAT => {}
        other => return Err(Error::Format(other)),
    }
    // In WAL mode a power cut can then cost the last commits, but never the database.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    Ok(connection)
}

pub fn pragma(connection: &Connection, name: &str) -> Result<i64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// Builds the database under another name, so that a crash leaves a whole store or none.
fn create(folder: &Path) -> Result<()> {
    let log = folder.join(format!("{DATABASE}-wal"));
    if fs::metadata(log).is_ok_and(|log| log.len() > 0) {
        return Err(Error::damaged(format!("{DATABASE} is gone, but its log remains")));
    }
    let draft = folder.canonicalize()?.join(format!("{DATABASE}.new"));
    for ending in ["", "-journal", "-wal", "-shm"] {
        match fs::remove_file(folder.join(format!("{DATABASE}.new{ending}"))) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    private_file().create_new(true).open(&draft)?;
    let connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT};
         {}
         COMMIT;",
        include_str!("schema.sql")
    ))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    fs::rename(draft, folder.join(DATABASE))?;
    Ok(File::open(folder)?.sync_all()?)
}

fn connect(file: &Path, access: OpenFlags) -> Result<Connection> {
    let flags = access | OpenFlags::SQLITE_OPEN_NOFOLLOW | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(file, flags)?;
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    Ok(connection)
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

fn is_ours(file: &fs::Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}
