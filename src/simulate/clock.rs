//! Time labels for tables and reports.

/// The epoch of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// The start of day 1 of a run.
    Elapsed,
    /// The Unix epoch. Times are shown in UTC.
    Unix,
}

impl Clock {
    pub fn format_time(self, seconds: u64) -> String {
        let minutes = seconds / 60;
        let day = minutes / 1440;
        let day = match self {
            Self::Elapsed => format!("day {}", day + 1),
            Self::Unix => jiff::civil::date(1970, 1, 1)
                .saturating_add(std::time::Duration::from_secs(day * 86_400))
                .to_string(),
        };
        format!("{day} {:02}:{:02}", minutes / 60 % 24, minutes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_jobs_times_are_dates_in_utc() {
        assert_eq!(Clock::Unix.format_time(1_700_000_000), "2023-11-14 22:13");
    }
}
