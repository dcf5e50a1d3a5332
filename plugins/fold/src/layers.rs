//! Looks for an order of the folded faces in which the paper never passes through itself.
//!
//! Each pair of overlapping faces has a variable for which is on top. These are Justin's conditions on them.

use batsat::{Callbacks, ClauseKind, Lit, Solver, SolverInterface, SolverOpts, lbool};
use creases::budget::Budget;
use creases::pattern::Kind;

use crate::folded::{Folded, Joint};

/// The solver stops this often, so that its work can be charged.
const CONFLICTS_PER_SLICE: usize = 100;

pub fn can_be_ordered(folded: &Folded, budget: &mut Budget) -> Result<bool, &'static str> {
    let mut layers = Layers::new(folded, budget)?;
    for (index, joint) in folded.joints.iter().enumerate() {
        layers.fold(joint)?;
        layers.keep_faces_out_of(joint)?;
        layers.budget.spend(folded.joints.len() - index)?;
        for other in &folded.joints[index + 1..] {
            if joint.segment.bounds.near(&other.segment.bounds, folded.tolerance) {
                layers.keep_apart(joint, other)?;
            }
        }
    }
    layers.follow_forced_orders()?;
    // Transitivity has a clause for each three faces, so only those that a solution breaks are added.
    while layers.solve()? {
        if !layers.forbid_cycles()? {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Conflicts(usize);

impl Callbacks for Conflicts {
    fn on_new_clause(&mut self, _: &[Lit], kind: ClauseKind) {
        self.0 += usize::from(matches!(kind, ClauseKind::Learnt));
    }

    fn stop(&self) -> bool {
        self.0 >= CONFLICTS_PER_SLICE
    }
}

struct Layers<'a> {
    folded: &'a Folded,
    budget: &'a mut Budget,
    solver: Solver<Conflicts>,
    /// `above[a][b]` says that face a is above face b, where they overlap.
    above: Vec<Vec<Option<Lit>>>,
    pairs: Vec<(usize, usize, Lit)>,
}

impl<'a> Layers<'a> {
    fn new(folded: &'a Folded, budget: &'a mut Budget) -> Result<Self, &'static str> {
        let count = folded.faces.len();
        let solver = Solver::new(SolverOpts::default(), Conflicts(0));
        let mut layers = Self { folded, budget, solver, above: vec![vec![None; count]; count], pairs: Vec::new() };
        for (a, b) in (0..count).flat_map(|a| (0..a).map(move |b| (a, b))) {
            layers.budget.spend(2)?;
            if folded.faces[a].bounds.near(&folded.faces[b].bounds, -folded.tolerance) && layers.overlap(a, &[b])? {
                layers.budget.spend(100)?;
                let literal = Lit::new(layers.solver.new_var_default(), true);
                (layers.above[a][b], layers.above[b][a]) = (Some(literal), Some(!literal));
                layers.pairs.push((a, b, literal));
            }
        }
        Ok(layers)
    }

    fn overlap<const N: usize>(&mut self, face: usize, others: &[usize; N]) -> Result<bool, &'static str> {
        let face = &self.folded.faces[face];
        let others = others.map(|other| &self.folded.faces[other]);
        let sides: usize = others.iter().map(|other| other.sides.len()).sum();
        self.budget.spend(30 + sides * (face.sides.len() + sides))?;
        Ok(face.overlaps(&others, self.folded.tolerance))
    }

    fn require(&mut self, mut clause: Vec<Lit>) -> Result<(), &'static str> {
        self.solver.add_clause_reuse(&mut clause);
        self.budget.spend(60)
    }

    /// Requires that an even number of these pairs have their first face on top, if all of them overlap.
    fn require_even(&mut self, pairs: &[(usize, usize)]) -> Result<(), &'static str> {
        let Some(literals) = pairs.iter().map(|&(a, b)| self.above[a][b]).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        for odd in (0..1_u32 << literals.len()).filter(|set| set.count_ones() % 2 == 1) {
            self.require((0..).zip(&literals).map(|(bit, &l)| if odd >> bit & 1 == 1 { !l } else { l }).collect())?;
        }
        Ok(())
    }

    fn fold(&mut self, joint: &Joint) -> Result<(), &'static str> {
        if !joint.kind.is_folded() {
            return Ok(());
        }
        let [a, b] = joint.faces;
        let on_top = self.above[a][b].ok_or("a face is too thin for the precision of the coordinates")?;
        match (joint.kind, self.folded.flipped[a]) {
            (Kind::Mountain, false) | (Kind::Valley, true) => self.require(vec![on_top]),
            (Kind::Mountain, true) | (Kind::Valley, false) => self.require(vec![!on_top]),
            _ => Ok(()),
        }
    }

    /// A face that spans a joint is above both of its faces, or below both.
    fn keep_faces_out_of(&mut self, joint: &Joint) -> Result<(), &'static str> {
        let [a, b] = joint.faces;
        self.budget.spend(self.folded.faces.len())?;
        for (c, face) in self.folded.faces.iter().enumerate() {
            if self.above[a][c].is_some() {
                self.budget.spend(3 * face.sides.len())?;
                if face.is_entered_by(&joint.segment, self.folded.tolerance) {
                    self.require_even(&[(a, c), (b, c)])?;
                }
            }
        }
        Ok(())
    }

    /// Two joints that lie along each other must not cross.
    fn keep_apart(&mut self, first: &Joint, second: &Joint) -> Result<(), &'static str> {
        let tolerance = self.folded.tolerance;
        self.budget.spend(8)?;
        if !first.segment.shared(&second.segment, tolerance).is_some_and(|(low, high)| high - low > 2.0 * tolerance) {
            return Ok(());
        }
        let [a, b] = first.faces;
        let [c, d] = second.faces;
        // Of a flat joint's faces, this picks the one on the side of the other joint's first face.
        let aligned = first.segment.direction.dot(second.segment.direction) > 0.0;
        let facing = |left, right| if aligned { left } else { right };
        match (first.kind.is_folded(), second.kind.is_folded()) {
            (true, true) if aligned => self.require_even(&[(a, c), (b, c), (a, d), (b, d)]),
            (true, true) => Ok(()),
            (true, false) => self.require_even(&[(a, facing(c, d)), (b, facing(c, d))]),
            (false, true) => self.require_even(&[(c, facing(a, b)), (d, facing(a, b))]),
            (false, false) => self.require_even(&[(a, facing(c, d)), (b, facing(d, c))]),
        }
    }

    /// Where a must be above b, and b above c, puts a above c. This settles most pairs with no search.
    fn follow_forced_orders(&mut self) -> Result<(), &'static str> {
        let mut under = vec![Vec::new(); self.above.len()];
        let mut over = under.clone();
        let mut done = 0;
        while self.solver.simplify() && done < self.solver.proved_at_lvl_0().len() {
            self.budget.spend(self.solver.num_clauses() as usize + self.pairs.len())?;
            while let Some(&forced) = self.solver.proved_at_lvl_0().get(done) {
                done += 1;
                let (a, b, literal) = self.pairs[forced.var().idx() as usize];
                let (top, bottom) = if forced == literal { (a, b) } else { (b, a) };
                self.budget.spend(under[bottom].len() + over[top].len())?;
                let chains = under[bottom].iter().map(|&c| (top, bottom, c));
                for (a, b, c) in chains.chain(over[top].iter().map(|&c| (c, top, bottom))) {
                    if let Some(implied) = self.above[a][c]
                        && self.solver.value_lvl_0(implied) != lbool::TRUE
                        && self.overlap(a, &[b, c])?
                    {
                        self.require(vec![implied])?;
                    }
                }
                under[top].push(bottom);
                over[bottom].push(top);
            }
        }
        Ok(())
    }

    fn solve(&mut self) -> Result<bool, &'static str> {
        loop {
            self.solver.cb_mut().0 = 0;
            let before = self.solver.num_propagations();
            let result = self.solver.solve_limited(&[]);
            if result == lbool::FALSE {
                return Ok(false);
            }
            let clauses_per_variable = self.solver.num_clauses() as usize / self.pairs.len().max(1);
            let propagations = (self.solver.num_propagations() - before) as usize;
            self.budget.spend(propagations.saturating_mul(20 + clauses_per_variable) + 500 * self.solver.cb().0)?;
            if result == lbool::TRUE {
                return Ok(true);
            }
        }
    }

    /// Forbids cycles of the last solution among three faces that share a point, and says whether there were any.
    fn forbid_cycles(&mut self) -> Result<bool, &'static str> {
        let words = self.above.len().div_ceil(64);
        let mut under = vec![vec![0_u64; words]; self.above.len()];
        let mut over = under.clone();
        let order = |&(a, b, literal)| if self.solver.value_lit(literal) == lbool::TRUE { (a, b) } else { (b, a) };
        let stacked: Vec<(usize, usize)> = self.pairs.iter().map(order).collect();
        self.budget.spend(stacked.len() * (8 + words))?;
        for &(top, bottom) in &stacked {
            under[top][bottom / 64] |= 1 << (bottom % 64);
            over[bottom][top / 64] |= 1 << (top % 64);
        }
        let mut found = false;
        for &(a, b) in &stacked {
            // One cycle through each pair is enough for a round.
            'pair: for (word, (below_b, above_a)) in under[b].iter().zip(&over[a]).enumerate() {
                let mut thirds = below_b & above_a;
                while thirds != 0 {
                    let c = 64 * word + thirds.trailing_zeros() as usize;
                    thirds &= thirds - 1;
                    if self.overlap(a, &[b, c])? {
                        let cycle: Vec<_> =
                            [(a, b), (b, c), (c, a)].iter().filter_map(|&(p, q)| self.above[p][q]).collect();
                        self.require(cycle.iter().map(|&literal| !literal).collect())?;
                        self.require(cycle)?;
                        found = true;
                        break 'pair;
                    }
                }
            }
        }
        Ok(found)
    }
}
