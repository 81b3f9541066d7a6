//! What a record can say about progress, as a step function whose mean is its probability.

use crate::model::{Capture, Model, Weight};
use crate::records::key;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Event {
    Old,
    Active,
    New,
    Inactive,
    Stage(u8),
    /// A score read as an interval, and the capture bins of its ends.
    Band {
        ends: [f64; 2],
        bins: [usize; 2],
    },
    /// Caught at any progress: the denominator of the other events.
    Caught,
}

impl Event {
    pub fn band(score: f64, precision: f64, capture: &Capture) -> Self {
        let ends = [score - precision, score + precision].map(|end| end.clamp(0.0, 1.0));
        let bins = ends.map(|end| capture.bin(end));
        Self::Band { ends, bins }
    }

    /// The ends that are the record's own; zeros for other events than bands.
    pub fn ends(self) -> [f64; 2] {
        match self {
            Self::Band { ends, .. } => ends,
            _ => [0.0; 2],
        }
    }

    pub fn ends_key(self) -> [u64; 2] {
        self.ends().map(key)
    }
}

/// A value of progress at which a step function changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edge {
    Fixed(f64),
    Estimated(usize),
    /// The lower (0) or upper (1) end of each record's own band.
    Own(usize),
}

impl Edge {
    pub fn value(self, parameters: &[f64], ends: [f64; 2]) -> f64 {
        match self {
            Self::Fixed(progress) => progress,
            Self::Estimated(index) => parameters[index],
            Self::Own(end) => ends[end],
        }
    }
}

/// The capture weight inside an event, and zero outside it.
#[derive(Clone)]
pub(crate) struct Shape {
    pub edges: Vec<Edge>,
    pub heights: Vec<Weight>,
}

impl Shape {
    pub fn of(event: Event, model: &Model) -> Self {
        use Weight::Zero;
        let Capture { edges, weights } = &model.capture;
        let edges: Vec<Edge> = edges.iter().copied().map(Edge::Fixed).collect();
        let last = edges.len();
        let (begun, finished) = (edges[0], edges[last - 1]);
        let between = |ends: [Edge; 2], [from, to]: [usize; 2]| {
            let inner = [&ends[..1], &edges[from..to], &ends[1..]].concat();
            (inner, [&[Zero], &weights[from..=to], &[Zero]].concat())
        };
        let (steps, heights) = match event {
            Event::Old => (vec![begun], vec![weights[0], Zero]),
            Event::New => (vec![finished], vec![Zero, weights[last]]),
            Event::Inactive => (vec![begun, finished], vec![weights[0], Zero, weights[last]]),
            Event::Active => between([begun, finished], [1, last - 1]),
            Event::Band { bins, .. } => between([Edge::Own(0), Edge::Own(1)], bins),
            Event::Stage(stage) => {
                let cuts = model.cuts.iter().map(|&index| Edge::Estimated(index));
                let cuts: Vec<Edge> = [begun].into_iter().chain(cuts).chain([finished]).collect();
                let stage = usize::from(stage);
                between([cuts[stage], cuts[stage + 1]], [1, 1])
            }
            Event::Caught => (edges.clone(), weights.clone()),
        };
        let mut shape = Self {
            edges: Vec::new(),
            heights: vec![heights[0]],
        };
        for (&edge, pair) in steps.iter().zip(heights.windows(2)) {
            if pair[0] != pair[1] {
                shape.edges.push(edge);
                shape.heights.push(pair[1]);
            }
        }
        shape
    }

    /// An interval of progress, with a weight of 1. Either end may be infinite.
    pub fn between(lower: f64, upper: f64) -> Self {
        let finite = [lower, upper].into_iter().filter(|end| end.is_finite());
        let outside = |end: f64| end.is_finite().then_some(Weight::Zero);
        let heights = [outside(lower), Some(Weight::One), outside(upper)];
        Self {
            edges: finite.map(Edge::Fixed).collect(),
            heights: heights.into_iter().flatten().collect(),
        }
    }

    /// The interval between each record's own ends, with a weight of 1.
    pub fn between_own_ends() -> Self {
        Self {
            edges: vec![Edge::Own(0), Edge::Own(1)],
            heights: vec![Weight::Zero, Weight::One, Weight::Zero],
        }
    }

    /// Whether every animal is caught alike, so that a denominator is 1.
    pub fn is_certain(&self) -> bool {
        self.heights == [Weight::One]
    }
}

/// The shapes that some records need, each held once.
#[derive(Default)]
pub(crate) struct Shapes {
    events: Vec<Event>,
    pub all: Vec<Shape>,
}

impl Shapes {
    pub fn position(&mut self, mut event: Event, model: &Model) -> usize {
        if let Event::Band { ends, .. } = &mut event {
            *ends = [0.0; 2];
        }
        let known = self.events.iter().position(|other| *other == event);
        known.unwrap_or_else(|| {
            self.events.push(event);
            self.all.push(Shape::of(event, model));
            self.all.len() - 1
        })
    }
}
