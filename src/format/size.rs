//! Memory and CPU quantities. `1m` is a mebibyte to Flink and a thousandth to Kubernetes, so each
//! has its own parser.

const FLINK_UNITS: [&[&str]; 5] = [
    &["b", "bytes", ""],
    &["kb", "k", "kibibytes"],
    &["mb", "m", "mebibytes"],
    &["gb", "g", "gibibytes"],
    &["tb", "t", "tebibytes"],
];

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("expected a whole number and a unit, such as 512m or 64 gb")]
    FlinkSize,
    #[error("expected a quantity such as 2, 500m or 4Gi")]
    KubernetesQuantity,
}

/// Parses bytes as Flink does: `2048m`, `4 GB`, `1 gibibytes`, all in powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, QuantityError> {
    let text = text.trim().to_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count = text[..text.len() - unit.len()].parse::<u64>().ok();
    let power = FLINK_UNITS.iter().position(|names| names.contains(&unit.trim()));
    count
        .zip(power)
        .and_then(|(count, power)| count.checked_mul(1 << (10 * power)))
        .ok_or(QuantityError::FlinkSize)
}

/// Formats bytes so that they round-trip through [`parse_size`].
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() as usize / 10).min(FLINK_UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), FLINK_UNITS[power][0])
}

/// Parses cores or bytes as Kubernetes does: `500m`, `2`, `1.5Gi`, `1e9`. Case-sensitive.
pub fn parse_quantity(text: &str) -> Result<f64, QuantityError> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..);
    decimal
        .map(|(name, power)| (name, 1000f64, power))
        .chain(binary.map(|(name, power)| (name, 1024.0, power)))
        .find(|(name, ..)| **name == unit)
        .zip(number.parse::<f64>().ok())
        // Dividing keeps 700m at exactly 0.7.
        .map(|((_, base, power), n)| n * base.powi(power.max(0)) / base.powi(-power.min(0)))
        .filter(|n| n.is_finite() && *n >= 0.0)
        .ok_or(QuantityError::KubernetesQuantity)
}

/// Formats rounded bytes for a message.
pub fn format_bytes(bytes: f64) -> String {
    const MIB: f64 = (1 << 20) as f64;
    let units = [(MIB * MIB, "TiB"), (1024.0 * MIB, "GiB"), (MIB, "MiB"), (1024.0, "KiB")];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| bytes >= 10.0 * unit).unwrap_or((1.0, "B"));
    format!("{:.0} {name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flink_and_kubernetes_parse_the_same_suffix_differently() {
        for text in ["2048m", "2 GB", "2g", "2 gibibytes", "2147483648"] {
            assert_eq!(parse_size(text).map(format_size), Ok("2gb".into()), "{text}");
        }
        for (text, expected) in [("700m", 0.7), ("1.5Ki", 1536.0), ("2G", 2e9), ("1e3", 1000.0)] {
            assert_eq!(parse_quantity(text), Ok(expected), "{text}");
        }
        for text in ["", "1.5g", "-1", "2Gi", "99999999999t"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        for text in ["", "1gb", "-1", "NaN", "1e999"] {
            assert!(parse_quantity(text).is_err(), "{text}");
        }
    }
}
