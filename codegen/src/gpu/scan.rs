//! Scans. A team goes along a line, a few elements for each member at a time.
//!
//! Where there are few lines, each is cut into spans. A first launch finds the total of each span, and in the second a
//! team starts from the totals of the spans before its own.

use rulec_ir::{Dim, Fold};

use super::index::{lanes_for, locate};
use super::launch::{Piece, Scheduler};
use super::reduce::{FEW_TERMS, are_many};
use super::site::{Grid, Site, least_blocks};
use super::team::{Formation, IN_FLIGHT, Step, Team};
use crate::CodegenError;
use crate::fuse::{Fusion, Stage, View, div_ceil, exceeds, identity_bits};
use crate::kernel::{Builder, Lanes, Point, Val, combine, fold_lanes};

/// The neighbours along a line that a thread takes at a time, if they divide it.
const RUN: usize = 4;

#[derive(Clone)]
struct Scan {
    /// Over `[lines.., length]`.
    stage: Stage,
    lines: Vec<Dim>,
    length: Dim,
    fold: Fold,
    formation: Formation,
    lanes: usize,
    spans: Dim,
    least_blocks: Dim,
}

impl Scheduler<'_> {
    pub(super) fn scan(&mut self, stage: &Stage, fold: Fold) -> Result<(), CodegenError> {
        let scan = Scan::new(stage, fold, self.fusion);
        let is_cut = exceeds(&scan.spans, 1);
        let totals = self.temporary(stage.formula.dtype(), &[Dim::product(&scan.lines), scan.spans.clone()], &is_cut);
        let (first, own, buffer) = (scan.clone(), totals.clone(), totals.buffer);
        let add_up = Piece::new(stage, move |site, _| first.add_up(site, &own));
        self.gather(add_up.named("totals", &is_cut).using(buffer))?;
        self.gather(Piece::new(stage, move |site, _| scan.sweep(site, &totals)).using(buffer))
    }
}

impl Scan {
    fn new(stage: &Stage, fold: Fold, fusion: &Fusion) -> Scan {
        let (least_blocks, (stage, lines, length)) = (least_blocks(stage), stage.in_lines());
        let (count, in_rows) = (Dim::product(&lines), stage.target.at.strides[lines.len()] == Dim::ONE);
        let lanes = match in_rows {
            true => lanes_for(Some(&stage.target), &stage.formula.shape, lines.len(), RUN),
            false => length.exact_div(&RUN.into()).map_or(1, |_| RUN),
        };
        let steps = div_ceil(&length, lanes);
        let is_short = length.surely_le(&FEW_TERMS.into());
        let formation = match in_rows {
            true if count == Dim::ONE && !is_short => Formation::BLOCK,
            true => Formation::along(&steps, fusion),
            false if is_short || are_many(&count, fusion) => Formation::ALONE,
            false => Formation::across(1),
        };
        let spans = if is_short { Dim::ONE } else { formation.parts(&count, &steps, &least_blocks) };
        Scan { stage, lines, length, fold, formation, lanes, spans, least_blocks }
    }

    fn identity<'k>(&self, k: &'k Builder) -> Val<'k> {
        k.bits(self.stage.formula.dtype(), identity_bits(self.fold, self.stage.formula.dtype()))
    }

    fn step<'k>(&self) -> impl Step<'k> + use<'k> {
        let fold = self.fold;
        move |a, b| combine(fold, a, b)
    }

    /// `body` also gets the line, and the positions of the team's span.
    fn for_spans<'k>(&self, site: &Site<'k>, body: impl FnOnce(&Team<'k>, &[Val<'k>], [Val<'k>; 2])) -> Grid {
        self.formation.share(site, &Dim::product(&self.lines), [&self.spans, &self.least_blocks], |team| {
            let (length, unit) = (site.k.dim(&self.length), self.formation.size * self.lanes);
            let span = length.div_ceil(team.split.parts * unit) * unit;
            let start = team.split.part * span;
            body(team, &locate(team.job, &self.lines), [start, (start + span).min(length)]);
        })
    }

    fn add_up<'k>(&self, site: &Site<'k>, totals: &View) -> Grid {
        let (k, lanes, step) = (site.k, self.lanes, self.step());
        self.for_spans(site, |team, line, [start, end]| {
            let positions = start + team.member * lanes..end.unless(!team.has_job, 0);
            let (stride, initial) = (k.int(self.formation.size * lanes), [self.identity(k).splat(lanes)]);
            let own = k.fold_unrolled(positions, stride, IN_FLIGHT, &initial, |position, total| {
                vec![step(total[0], Point::in_row(line, position, Lanes::all(lanes)).evaluate(&self.stage.formula))]
            });
            let total = team.total(fold_lanes(own[0], step), step);
            team.lead(|| Point::scalar(k, &[team.job, team.split.part]).store(totals, total));
        })
    }

    fn sweep<'k>(&self, site: &Site<'k>, totals: &View) -> Grid {
        let (k, lanes, step, identity) = (site.k, self.lanes, self.step(), self.identity(site.k));
        self.for_spans(site, |team, line, [start, end]| {
            let mut carry = identity;
            if team.split.is_possible() {
                let earlier = team.member..team.split.part.unless(!team.has_job, 0);
                let add = |span, sum: &[Val<'k>]| vec![step(sum[0], Point::scalar(k, &[team.job, span]).load(totals))];
                carry = team.total(k.fold(earlier, k.int(self.formation.size), &[identity], add)[0], step);
            }
            k.fold(start..end, k.int(self.formation.size * lanes), &[carry], |first, carry| {
                let position = first + team.member * lanes;
                let (point, exists) =
                    (Point::in_row(line, position, Lanes::all(lanes)), team.has_job & position.lt(end));
                let read = || vec![point.evaluate(&self.stage.formula).splat(lanes)];
                let values = k.choose(exists, read, || vec![identity.splat(lanes)])[0];
                let [before, all] = team.prefix(fold_lanes(values, step), identity, step);
                let mut running = step(carry[0], before);
                let results = Vec::from_iter((0..lanes).map(|lane| {
                    running = step(running, values.lane(lane));
                    running
                }));
                k.when(exists, || point.store(&self.stage.target, Val::join(&results)));
                vec![step(carry[0], all)]
            });
        })
    }
}
