//! Days and times, in UTC.

use std::time::SystemTime;

const DAY: u64 = 86_400;

/// Seconds since 1970.
pub fn now() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.map_or(0, |it| it.as_secs())
}

/// As `2030-12-31`.
pub fn day(seconds: u64) -> String {
    // Another's snapshot may claim any time, and years are counted off one by one.
    let (mut days, mut year) = ((seconds / DAY).min(3_000_000), 1970);
    let leap = |year: u64| {
        u64::from(year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)))
    };
    while days >= 365 + leap(year) {
        days -= 365 + leap(year);
        year += 1;
    }
    let mut month = 1;
    for len in [31, 28 + leap(year), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if days < len {
            break;
        }
        days -= len;
        month += 1;
    }
    format!("{year}-{month:02}-{:02}", days + 1)
}

/// As `2030-12-31 23:59:59`.
pub fn moment(seconds: u64) -> String {
    let (hour, minute) = (seconds % DAY / 3600, seconds % 3600 / 60);
    format!("{} {hour:02}:{minute:02}:{:02}", day(seconds), seconds % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leap_days_and_the_ends_of_years_are_right() {
        assert_eq!(moment(0), "1970-01-01 00:00:00");
        assert_eq!(moment(951_868_799), "2000-02-29 23:59:59");
        assert_eq!(moment(1_735_689_599), "2024-12-31 23:59:59");
        assert_eq!(day(4_107_542_400), "2100-03-01");
    }
}
