//! The lab keeps facts as JSON, and must be able to read them for good.

use serde_json::Value;
use skvm_host::facts::Facts;

fn expect_within(stored: &Value, read: &Value, place: &str) {
    match stored {
        Value::Object(fields) => {
            for (key, value) in fields {
                expect_within(value, &read[key], &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                expect_within(item, &read[at], &format!("{place}[{at}]"));
            }
        }
        _ => assert_eq!(stored, read, "{place}"),
    }
}

#[test]
fn facts_that_the_first_schema_stored_are_read_whole() {
    let text = include_str!("facts-1.json");
    let facts: Facts = serde_json::from_str(text).unwrap();
    assert_eq!(facts.guests.len(), 3);
    let stored = serde_json::from_str(text).unwrap();
    expect_within(&stored, &serde_json::to_value(facts).unwrap(), "facts");
}
