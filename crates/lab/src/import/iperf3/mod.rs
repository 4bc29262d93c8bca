//! iperf3, from either side.

mod json;
mod text;

use super::Fault;
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut readings = json::read(text)?;
    // The JSON may hold the server's text.
    if readings.is_empty() {
        readings = text::read(text)?;
    }
    for reading in &mut readings {
        let arrived = reading.headline.as_ref().and_then(|it| reading.number(it));
        if arrived.is_none_or(|it| it == 0.0) {
            reading
                .failure
                .get_or_insert_with(|| "no data arrived".to_owned());
        }
    }
    Ok(readings)
}
