//! What storing an imported file needs besides.

use rusqlite::OptionalExtension;

use super::{Error, Writer};

impl Writer<'_> {
    /// The number and name of the imported campaign that has this digest.
    pub fn find_import(&self, digest: &str) -> Result<Option<(i64, String)>, Error> {
        let sql = "SELECT id, name FROM campaigns WHERE digest = ? AND plan IS NULL";
        let found = self
            .0
            .query_row(sql, [digest], |row| Ok((row.get(0)?, row.get(1)?)));
        Ok(found.optional()?)
    }

    /// Gives `run` the raw output of `first`, without reading a large file again for each of its runs.
    pub fn share_output(&self, first: i64, run: i64) -> Result<(), Error> {
        let sql = "UPDATE outputs SET document = (SELECT document FROM outputs WHERE run = ?1) WHERE run = ?2";
        self.0.prepare_cached(sql)?.execute([first, run])?;
        Ok(())
    }
}
