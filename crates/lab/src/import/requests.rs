//! When failed requests make a failed run.

use crate::reading::Reading;

/// A server answers an error far faster than a request, but so few cannot move a rate.
const TOLERATED: f64 = 0.001;

/// Sets `errors`, and fails the run if too many of its `attempts` went wrong.
pub fn judge(reading: &mut Reading, errors: f64, attempts: f64) {
    reading.set("errors", errors, "count");
    let words = format!("{errors} of {} requests failed", attempts.max(errors));
    if errors > attempts * TOLERATED {
        reading.failure = Some(words);
    } else if attempts == 0.0 {
        reading.failure = Some("no request was answered".to_owned());
    } else if errors > 0.0 {
        reading.notes.push(words);
    }
}
