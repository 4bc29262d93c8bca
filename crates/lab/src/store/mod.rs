//! The lab's SQLite database. Each change is one transaction, and several processes may use it at once.

mod hold;
mod imports;
mod read;
mod records;
mod search;
mod series;
mod stored;
mod write;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

pub use self::hold::Hold;
pub use self::records::{
    CampaignState, Case, CaseState, Hardware, NewCampaign, NewRun, Outline, RunHost, RunState,
};
pub use self::search::{Filter, Listed};
pub use self::series::{Sample, Series, SeriesHost};
pub use self::stored::{Campaign, StoredCase, StoredRun};
pub use self::write::{Writer, digest};

/// Each brings the database from the version of its index to the next.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];
/// SQLite's `application_id`: "skvl".
const APPLICATION: i32 = 0x736b_766c;
/// How long a writer waits for another.
const PATIENCE: Duration = Duration::from_secs(60);

/// Why the database could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such file.
    #[error(
        "there is no database {0}; run a plan or import a file first, or name another with --db"
    )]
    Missing(PathBuf),
    /// The file is something else.
    #[error("{0} is no database of skvm lab; name another with --db")]
    Foreign(PathBuf),
    /// It is from a later skvm.
    #[error("{} has schema {}, but this skvm reads up to {}; upgrade skvm", .0.display(), .1, MIGRATIONS.len())]
    Later(PathBuf, u32),
    /// It, or its lock file, cannot be opened.
    #[error("cannot open {0}: {1}; check that its folder exists and that you may write there")]
    Open(PathBuf, String),
    /// It holds no such campaign, case or run.
    #[error("{0} has no {1}; `skvm lab list` shows what it has")]
    Unknown(PathBuf, String),
    /// A statement failed.
    #[error("the database failed: {0}")]
    Sql(#[from] rusqlite::Error),
    /// A stored document is damaged.
    #[error("the database is damaged: {0}")]
    Json(#[from] serde_json::Error),
}

/// An open database.
pub struct Store {
    connection: Connection,
    path: PathBuf,
    is_brief: bool,
}

impl Store {
    /// Opens a database that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        match path.exists() {
            true => Self::create(path),
            false => Err(Error::Missing(path.to_owned())),
        }
    }

    /// Opens a database, or makes it.
    pub fn create(path: &Path) -> Result<Self, Error> {
        // No URIs: a file's name is only that.
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
        let opened = Connection::open_with_flags(Path::new(".").join(path), flags);
        let store = opened.map_err(Error::Sql).and_then(|connection| {
            let path = path.to_owned();
            let mut store = Self {
                connection,
                path,
                is_brief: false,
            };
            store.prepare().map(|()| store)
        });
        store.map_err(|error| match error {
            Error::Sql(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
                Error::Foreign(path.to_owned())
            }
            Error::Sql(error) => Error::Open(path.to_owned(), error.to_string()),
            other => other,
        })
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn prepare(&mut self) -> Result<(), Error> {
        self.connection.busy_timeout(PATIENCE)?;
        self.connection.pragma_update(None, "foreign_keys", true)?;
        if version(&self.connection.transaction()?, &self.path)? == MIGRATIONS.len() {
            return Ok(());
        }
        // SQLite does not wait for this lock, which another process that makes the file may hold.
        let start = Instant::now();
        while let Err(error) = self.connection.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                || start.elapsed() > PATIENCE
            {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let change = (self.connection).transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = version(&change, &self.path)?;
        for (next, migration) in (1u32..).zip(MIGRATIONS).skip(found) {
            change.execute_batch(migration)?;
            change.pragma_update(None, "user_version", next)?;
        }
        change.pragma_update(None, "application_id", APPLICATION)?;
        Ok(change.commit()?)
    }
}

/// The schema's version: 0 if the file is empty.
fn version(database: &Transaction, path: &Path) -> Result<usize, Error> {
    let application: i32 = database.pragma_query_value(None, "application_id", |it| it.get(0))?;
    let version: u32 = database.pragma_query_value(None, "user_version", |it| it.get(0))?;
    let tables: u32 =
        database.query_row("SELECT count(*) FROM sqlite_schema", [], |it| it.get(0))?;
    match application {
        0 if tables == 0 => Ok(0),
        APPLICATION if version as usize <= MIGRATIONS.len() => Ok(version as usize),
        APPLICATION => Err(Error::Later(path.to_owned(), version)),
        _ => Err(Error::Foreign(path.to_owned())),
    }
}
