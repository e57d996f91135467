//! Dimensions, proofs and facts, against plain arithmetic on every small binding.

use fastrand::Rng;
use itertools::iproduct;
use rulec_ir::{Bindings, Dim, Fact, Facts, MAX_DIM, Symbol};

const NAMES: [&str; 3] = ["A", "B", "C"];

fn all_bindings() -> Vec<Bindings> {
    let sizes = || [0, 1, 2, 3, 5];
    let bind = |(a, b, c)| NAMES.map(|name| Symbol::Named(name.into())).into_iter().zip([a, b, c]).collect();
    iproduct!(sizes(), sizes(), sizes()).map(bind).collect()
}

/// A dimension, and its value under each binding: none where it divides by 0 or broadcasts sizes that clash.
struct Sample {
    dim: Dim,
    values: Vec<Option<i64>>,
}

fn sample(rng: &mut Rng, depth: u32, bindings: &[Bindings]) -> Sample {
    if depth == 0 || rng.usize(..5) == 0 {
        let dim = if rng.usize(..3) == 0 { rng.i64(-2..5).into() } else { Dim::named(NAMES[rng.usize(..3)]) };
        let value = |bindings: &Bindings| dim.as_int().or_else(|| Some(bindings[&dim.as_symbol()?]));
        return Sample { values: bindings.iter().map(value).collect(), dim };
    }
    fn quotient(a: i64, b: i64) -> Option<i64> {
        (b != 0).then(|| (a as f64 / b as f64).floor() as i64)
    }
    let (a, b) = (sample(rng, depth - 1, bindings), sample(rng, depth - 1, bindings));
    type Arithmetic = fn(i64, i64) -> Option<i64>;
    let (dim, apply): (Dim, Arithmetic) = match rng.usize(..8) {
        0 => (&a.dim + &b.dim, |a, b| Some(a + b)),
        1 => (&a.dim - &b.dim, |a, b| Some(a - b)),
        2 => (&a.dim * &b.dim, |a, b| Some(a * b)),
        3 => (a.dim.floor_div(&b.dim), quotient),
        4 => (a.dim.modulo(&b.dim), |a, b| Some(a - b * quotient(a, b)?)),
        5 => (a.dim.minimum(&b.dim), |a, b| Some(a.min(b))),
        6 => (a.dim.maximum(&b.dim), |a, b| Some(a.max(b))),
        _ => (a.dim.broadcast(&b.dim), |a, b| if a == 1 { Some(b) } else { (a == b || b == 1).then_some(a) }),
    };
    Sample { dim, values: a.values.into_iter().zip(b.values).map(|(a, b)| apply(a?, b?)).collect() }
}

/// A fact, and whether it holds under each binding where that is defined.
fn sample_fact(rng: &mut Rng, depth: u32, bindings: &[Bindings]) -> (Fact, Vec<Option<bool>>) {
    let (a, b) = (sample(rng, depth, bindings), sample(rng, depth, bindings));
    let (fact, holds): (Fact, fn(i64, i64) -> bool) = match rng.usize(..3) {
        0 => (Fact::Equal(a.dim, b.dim), |a, b| a == b),
        1 => (Fact::AtMost(a.dim, b.dim), |a, b| a <= b),
        _ => (Fact::Broadcasts(a.dim, b.dim), |a, b| a == b || a == 1),
    };
    (fact, a.values.into_iter().zip(b.values).map(|(a, b)| Some(holds(a?, b?))).collect())
}

#[test]
fn dimensions_evaluate_as_arithmetic_does_and_within_their_bounds() {
    let (mut rng, all) = (Rng::with_seed(1), all_bindings());
    for _ in 0..1500 {
        let Sample { dim, values } = sample(&mut rng, 3, &all);
        let (low, high) = dim.bounds();
        for (bindings, value) in all.iter().zip(values).filter_map(|(bindings, value)| Some((bindings, value?))) {
            assert_eq!(dim.eval(bindings), Some(value), "{dim} at {bindings:?}");
            assert!((low..=high).contains(&value.into()), "{dim} at {bindings:?}");
            if rng.usize(..8) == 0 {
                let one: Bindings = bindings.clone().into_iter().skip(rng.usize(..3)).take(1).collect();
                assert_eq!(dim.bind(&one).bind(bindings), value.into(), "{dim} at {bindings:?}");
            }
        }
    }
}

#[test]
fn proofs_are_never_wrong() {
    let (mut rng, all) = (Rng::with_seed(2), all_bindings());
    let mut decided = 0;
    for round in 0..8000 {
        let (fact, truths) = sample_fact(&mut rng, 1 + round % 3, &all);
        if let Some(truth) = fact.truth() {
            assert!(!truths.contains(&Some(!truth)), "`{fact}` is not always {truth}");
            decided += 1;
        }
    }
    assert!(decided > 800, "only {decided} facts were decided");
}

#[test]
fn facts_keep_their_meaning() {
    let (mut rng, all) = (Rng::with_seed(3), all_bindings());
    let mut implied = 0;
    for _ in 0..2000 {
        let (mut facts, mut given) = (Facts::default(), vec![]);
        let mut valid = vec![Some(true); all.len()];
        for _ in 0..rng.usize(1..4) {
            let depth = rng.u32(..3);
            let (fact, truths) = sample_fact(&mut rng, depth, &all);
            let both: Vec<_> = valid.iter().zip(truths).map(|(&valid, truth)| Some(valid? & truth?)).collect();
            match facts.assume(&fact) {
                Ok(()) => {
                    valid = both;
                    given.push(fact);
                }
                Err(error) => assert!(!both.contains(&Some(true)), "{error}, given {given:?}"),
            }
        }
        for (bindings, valid) in all.iter().zip(&valid).filter_map(|(bindings, &valid)| Some((bindings, valid?))) {
            assert_eq!(facts.broken_by(bindings).is_none(), valid, "{given:?} at {bindings:?}");
        }
        for _ in 0..4 {
            let (Sample { dim, values }, (fact, truths)) = (sample(&mut rng, 2, &all), sample_fact(&mut rng, 1, &all));
            let (simple, follows) = (facts.simplify(&dim), facts.imply(&fact));
            implied += usize::from(follows && fact.truth().is_none());
            for at in (0..all.len()).filter(|&at| valid[at] == Some(true)) {
                assert!(
                    values[at].is_none() || simple.eval(&all[at]) == values[at],
                    "{dim} is not {simple}: {given:?}"
                );
                assert!(!follows || truths[at] != Some(false), "`{fact}` does not follow from {given:?}");
            }
        }
    }
    assert!(implied > 100, "only {implied} facts were implied");
}

#[test]
fn an_equality_that_cannot_be_solved_implies_its_multiples() {
    let [b, c, length] = ["B", "C", "L"].map(Dim::named);
    let mut facts = Facts::default();
    facts.assume(&Fact::Equal(&b * &length, &c * &length)).unwrap();
    let follows = |factor: Dim| facts.imply(&Fact::Equal(&c * &factor, &b * &factor));
    assert_eq!([&length * &4i64.into(), &length * &b, Dim::ONE].map(follows), [true, true, false]);
}

#[test]
fn a_product_that_has_a_row_for_any_pick_has_such_factors() {
    let [picks, batch, length] = ["P", "B", "L"].map(Dim::named);
    let follows = |least: Dim| {
        let mut facts = Facts::default();
        facts.assume(&Fact::AtMost(least.clone(), &batch * &length)).unwrap();
        facts.imply(&Fact::AtMost(least, length.clone()))
    };
    assert_eq!([picks.minimum(&Dim::ONE), picks].map(follows), [true, false]);
}

#[test]
fn the_sentinels_of_slices_compare_as_numbers() {
    let (n, greatest, least) = (Dim::named("N"), Dim::from(i64::MAX), Dim::from(i64::MIN));
    assert_eq!(
        (n.minimum(&greatest), n.maximum(&least), n.minimum(&MAX_DIM.into())),
        (n.clone(), n.clone(), n.clone())
    );
    assert!(n.surely_lt(&greatest) && least.surely_lt(&n) && !greatest.surely_ne(&greatest));
    // Both can be equal to the sentinel, so neither differs from it for sure.
    for near in [&greatest - &n, &greatest + &n] {
        assert!(!near.surely_ne(&greatest), "{near}");
    }
    assert!(!(&least + &n).surely_ne(&least));
}
