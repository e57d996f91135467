use half::{bf16, f16};
use rulec_ir::{DType, Tensor};

use crate::fixtures::{ints, strings, typed};

/// Each narrow float, with its least positive value, its greatest, and how many of its codes are finite.
const FORMATS: [(DType, f64, f64, usize); 7] = [
    (DType::F4E2M1, 0.5, 6.0, 16),
    (DType::F6E2M3, 0.125, 7.5, 64),
    (DType::F6E3M2, 0.0625, 28.0, 64),
    (DType::F8E4M3Fn, 1.0 / 512.0, 448.0, 254),
    (DType::F8E4M3Fnuz, 1.0 / 1024.0, 240.0, 255),
    (DType::F8E5M2, 1.0 / 65536.0, 57344.0, 248),
    (DType::F8E5M2Fnuz, 1.0 / 131072.0, 57344.0, 255),
];

fn through(dtype: DType, value: f64) -> f64 {
    Tensor::scalar(value).cast(dtype).unwrap().to_f64s().unwrap()[0]
}

fn all_values(dtype: DType) -> Vec<f64> {
    let count = 1usize << dtype.bits();
    let codes = match dtype.size() {
        1 => Tensor::from_raw(dtype, vec![count], (0..count).map(|code| code as u8).collect()),
        _ => Tensor::from_raw(dtype, vec![count], (0..count).map(|code| code as u16).collect()),
    };
    codes.to_f64s().unwrap()
}

#[test]
fn narrow_floats_have_their_defined_range() {
    for (dtype, least, greatest, count) in FORMATS {
        let finite: Vec<f64> = all_values(dtype).into_iter().filter(|value| value.is_finite()).collect();
        assert_eq!((finite[1], finite.iter().copied().fold(0.0, f64::max), finite.len()), (least, greatest, count));
    }
    assert_eq!(all_values(DType::F4E2M1)[..8], [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]);
}

#[test]
fn narrow_floats_round_once_to_nearest_even() {
    for dtype in FORMATS.map(|format| format.0).into_iter().chain([DType::F16, DType::BF16]) {
        let values = all_values(dtype);
        let rising: Vec<f64> = values[..values.len() / 2].iter().copied().filter(|value| value.is_finite()).collect();
        for (code, pair) in rising.windows(2).enumerate() {
            let tie = pair[0].midpoint(pair[1]);
            let probes = [pair[0], tie.next_down(), tie, tie.next_up(), -pair[1]];
            let rounded = Tensor::vector(probes.to_vec()).cast(dtype).unwrap().to_f64s().unwrap();
            assert_eq!(rounded, [pair[0], pair[0], pair[code % 2], pair[1], -pair[1]], "{dtype}");
        }
    }
}

#[test]
fn overflow_gives_infinity_or_else_nan_or_else_the_largest_value() {
    for value in [1e300, f64::INFINITY] {
        assert_eq!(through(DType::F8E5M2, -value), f64::NEG_INFINITY);
        assert_eq!(through(DType::F16, value), f64::INFINITY);
        assert_eq!(through(DType::F4E2M1, -value), -6.0);
        for dtype in [DType::F8E4M3Fn, DType::F8E4M3Fnuz, DType::F8E5M2Fnuz, DType::F8E8M0] {
            assert!(through(dtype, value).is_nan() && through(dtype, f64::NAN).is_nan(), "{dtype}");
        }
    }
    assert_eq!(through(DType::F8E4M3Fn, 464.0), 448.0);
    assert_eq!(through(DType::F8E4M3Fnuz, -1e-9).to_bits(), 0);
    assert!(through(DType::F8E5M2, f64::NAN).is_nan() && through(DType::BF16, f64::NAN).is_nan());
}

#[test]
fn scales_round_to_a_power_of_two() {
    let rounded = [0.0, 0.124, 1.0, 1.49, 1.5, 3.0].map(|value| through(DType::F8E8M0, value));
    assert_eq!(rounded, [0.5f64.powi(127), 0.125, 1.0, 1.0, 2.0, 4.0]);
}

#[test]
fn wide_integers_round_once() {
    let above_tie = (1 << 60) + (1 << 52) + 1;
    assert_eq!(
        typed(DType::BF16, &[], &[above_tie]),
        Tensor::scalar(bf16::from_f32(((1i64 << 60) + (1 << 53)) as f32))
    );
    assert_eq!(typed(DType::F32, &[], &[(1 << 60) + (1 << 36) + 1]).to_i64s().unwrap(), [(1 << 60) + (1 << 37)]);
}

#[test]
fn integers_wrap_and_floats_saturate() {
    let values = ints(&[4], &[-9, -1, 8, 300]);
    let floats = Tensor::vector(vec![-9.5f32, -1.9, f32::NAN, 300.0]);
    for (dtype, wrapped, saturated) in [
        (DType::I2, [-1, -1, 0, 0], [-2, -1, 0, 1]),
        (DType::U2, [3, 3, 0, 0], [0, 0, 0, 3]),
        (DType::I4, [7, -1, -8, -4], [-8, -1, 0, 7]),
        (DType::U4, [7, 15, 8, 12], [0, 0, 0, 15]),
        (DType::U8, [247, 255, 8, 44], [0, 0, 0, 255]),
        (DType::Bool, [1, 1, 1, 1], [1, 1, 1, 1]),
    ] {
        assert_eq!(values.cast(dtype).unwrap().to_i64s().unwrap(), wrapped, "{dtype}");
        assert_eq!(floats.cast(dtype).unwrap().to_i64s().unwrap(), saturated, "{dtype}");
    }
}

#[test]
fn strings_parse_and_print() {
    let floats = strings(&["0.1", "1E3", "+INF", "-inf", "NaN"]).cast(DType::F32).unwrap();
    assert_eq!(floats.cast(DType::String).unwrap(), strings(&["0.1", "1000", "INF", "-INF", "NaN"]));
    assert_eq!(strings(&["9007199254740993", "100.5"]).to_i64s().unwrap(), [9007199254740993, 100]);
    assert_eq!(Tensor::vector(vec![u64::MAX]).cast(DType::String).unwrap(), strings(&["18446744073709551615"]));
    assert_eq!(strings(&["one"]).cast(DType::I32).unwrap_err().to_string(), "cannot read \"one\" as i32");
}

#[test]
fn finds_values_that_are_not_finite() {
    let mut values = vec![1.0f32; 3000];
    assert!(Tensor::vector(values.clone()).all_finite() && strings(&["NaN"]).all_finite());
    values[2999] = f32::INFINITY;
    for dtype in [DType::F64, DType::F32, DType::BF16, DType::F8E4M3Fn] {
        assert!(!Tensor::vector(values.clone()).cast(dtype).unwrap().all_finite(), "{dtype}");
    }
    assert!(!Tensor::scalar(f16::NAN).all_finite());
}
