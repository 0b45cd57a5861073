//! How far a mean of a few runs can be trusted.

/// Student's t at 97.5%, for 1 to 10 degrees of freedom. Beyond that, the last errs on the wide side.
const T: [f64; 10] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228,
];

/// The mean and, for more than one value, its 95% interval.
pub(crate) fn mean(values: &[f64]) -> (f64, Option<[f64; 2]>) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let margin = values
        .len()
        .checked_sub(2)
        .map(|index| T[index.min(T.len() - 1)] * (squares / (count - 1.0) / count).sqrt());
    (mean, margin.map(|margin| [mean - margin, mean + margin]))
}

/// The same for ratios, of which a half and a double must cancel out.
pub(crate) fn geometric_mean(ratios: &[f64]) -> (f64, Option<[f64; 2]>) {
    let (mean, interval) = mean(&ratios.iter().map(|ratio| ratio.ln()).collect::<Vec<_>>());
    (mean.exp(), interval.map(|ends| ends.map(f64::exp)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_agree_with_a_calculation_by_hand() {
        let rounded = |(mean, ends): (f64, Option<[f64; 2]>)| format!("{mean:.2} {ends:.2?}");
        assert_eq!(rounded(mean(&[1.0, 2.0, 3.0])), "2.00 Some([-0.48, 4.48])");
        assert_eq!(
            rounded(geometric_mean(&[0.5, 1.0, 2.0])),
            "1.00 Some([0.18, 5.60])"
        );
        assert_eq!(mean(&[7.0]), (7.0, None));
    }
}
