//! The units that may follow a value.

use dashu_ratio::RBig;

/// Words that multiply the number before them, with their powers of ten.
pub const SCALE_WORDS: [(&str, i32); 14] = [
    ("hundred", 2),
    ("thousand", 3),
    ("million", 6),
    ("billion", 9),
    ("trillion", 12),
    ("lakh", 5),
    ("crore", 7),
    ("百", 2),
    ("千", 3),
    ("万", 4),
    ("萬", 4),
    ("만", 4),
    ("亿", 8),
    ("億", 8),
];

/// Words that make a value part of another statement, so that they cannot be its unit.
const QUALIFIERS: &str = "not no never is are was isn but if unless maybe perhaps possibly probably either \
    alternatively wrong incorrect more less fewer than least most over under above below plus minus times divided \
    factorial dozen half halves third thirds quarter quarters fifths tenths hundredths root to 以上 以下";

/// The numerator and the denominator of a unit's size, and its spellings. A symbol keeps its case.
type Definition = (u64, u64, &'static str);

/// Each dimension, with its units. A spelling may have several meanings, as "pound" and "ton" do.
const MEASURES: [(&str, &[Definition]); 22] = [
    (
        "m",
        &[
            (1, 1_000_000_000, "nm nanometer nanometre"),
            (1, 1_000_000, "micrometer micrometre micron"),
            (1, 1000, "mm millimeter millimetre 毫米"),
            (1, 100, "cm centimeter centimetre 厘米"),
            (1, 10, "dm decimeter decimetre 分米"),
            (1, 1, "m meter metre 米"),
            (1000, 1, "km kilometer kilometre 千米 公里"),
            (254, 10_000, "in inch inches"),
            (3048, 10_000, "ft foot feet"),
            (9144, 10_000, "yd yard"),
            (1_609_344, 1000, "mi mile"),
        ],
    ),
    (
        "g",
        &[
            (1, 1_000_000, "microgram"),
            (1, 1000, "mg milligram"),
            (1, 1, "g gram 克"),
            (1000, 1, "kg kilogram 千克 公斤"),
            (45_359_237, 100_000, "lb lbs pound"),
            (45_359_237, 1_600_000, "oz ounce"),
            (1_000_000, 1, "ton tonne 吨"),
            (45_359_237, 50, "ton"),
        ],
    ),
    (
        "s",
        &[
            (1, 1_000_000_000, "nanosecond"),
            (1, 1_000_000, "microsecond"),
            (1, 1000, "ms millisecond"),
            (1, 1, "s sec second 秒"),
            (60, 1, "min minute 分钟"),
            (3600, 1, "h hr hrs hour 小时"),
            (86_400, 1, "day 天"),
            (604_800, 1, "week"),
        ],
    ),
    ("month", &[(1, 1, "month"), (12, 1, "yr year"), (120, 1, "decade"), (1200, 1, "century centuries")]),
    (
        "L",
        &[
            (1, 1000, "mL ml milliliter millilitre"),
            (1, 1, "L l liter litre 升"),
            (3_785_411_784, 1_000_000_000, "gal gallon"),
            (3_785_411_784, 4_000_000_000, "quart"),
            (3_785_411_784, 8_000_000_000, "pint"),
            (3_785_411_784, 16_000_000_000, "cup"),
        ],
    ),
    ("USD", &[(1, 100, "cent penny pennies"), (1, 20, "nickel"), (1, 10, "dime"), (1, 1, "dollar buck USD 美元")]),
    ("EUR", &[(1, 100, "cent"), (1, 1, "euro EUR")]),
    ("GBP", &[(1, 100, "penny pennies pence"), (1, 1, "pound GBP")]),
    ("INR", &[(1, 100, "paisa paise"), (1, 1, "rupee INR")]),
    // The two currencies share a sign.
    ("yen", &[(1, 1, "yen yuan JPY CNY")]),
    ("acre", &[(40_468_564_224, 10_000_000, "acre"), (10_000, 1, "hectare")]),
    (
        "byte",
        &[
            (1, 1, "byte"),
            (1000, 1, "kB kilobyte"),
            (1 << 10, 1, "kB kilobyte"),
            (1_000_000, 1, "megabyte"),
            (1 << 20, 1, "megabyte"),
            (1_000_000_000, 1, "gigabyte"),
            (1 << 30, 1, "gigabyte"),
        ],
    ),
    ("A", &[(1, 1000, "milliamp milliampere"), (1, 1, "amp ampere")]),
    ("ohm", &[(1, 1, "ohm"), (1000, 1, "kilohm kiloohm")]),
    (
        "J",
        &[
            (1, 10_000_000, "erg"),
            (1, 1, "J joule"),
            (1000, 1, "kJ kilojoule"),
            (1_000_000, 1, "MJ megajoule"),
            (4184, 1000, "cal calorie"),
            (4184, 1, "kcal kilocalorie calorie"),
        ],
    ),
    ("eV", &[(1, 1, "eV"), (1000, 1, "keV"), (1_000_000, 1, "MeV"), (1_000_000_000, 1, "GeV")]),
    ("N", &[(1, 1, "N newton"), (1000, 1, "kN")]),
    ("W", &[(1, 1, "W watt"), (1000, 1, "kW kilowatt"), (1_000_000, 1, "MW megawatt")]),
    (
        "Hz",
        &[
            (1, 1, "Hz hertz"),
            (1000, 1, "kHz kilohertz"),
            (1_000_000, 1, "MHz megahertz"),
            (1_000_000_000, 1, "GHz gigahertz"),
        ],
    ),
    ("Pa", &[(1, 1, "Pa pascal"), (1000, 1, "kPa kilopascal"), (1_000_000, 1, "MPa megapascal"), (101_325, 1, "atm")]),
    ("V", &[(1, 1000, "mV millivolt"), (1, 1, "V volt"), (1000, 1, "kV kilovolt")]),
    ("mol", &[(1, 1, "mol mole")]),
];

const CURRENCIES: [&str; 5] = ["USD", "EUR", "GBP", "INR", "yen"];
/// Dimensions of one quantity, between which nothing is converted.
const RIVALS: [&[&str]; 3] = [&CURRENCIES, &["s", "month"], &["J", "eV"]];

/// A multiple of a product of dimensions, each with its power.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    size: RBig,
    dimensions: Vec<(&'static str, i32)>,
}

impl Reading {
    fn times(&self, other: &Self) -> Self {
        let mut dimensions = [&self.dimensions[..], &other.dimensions].concat();
        dimensions.sort_unstable();
        Self { size: &self.size * &other.size, dimensions }
    }

    fn is_one_of(&self, dimensions: &[&str]) -> bool {
        matches!(self.dimensions[..], [(dimension, 1)] if dimensions.contains(&dimension))
    }

    /// As "per day" is.
    fn is_bare_rate(&self) -> bool {
        self.dimensions.iter().all(|(_, power)| *power < 0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    Percent,
    Degree,
    Measure {
        /// What it may mean, the fullest meaning first: "cents per day" is a rate, and is also a price.
        readings: Vec<Reading>,
        /// Whether other words may make it another quantity, as in "miles in one hour".
        is_open: bool,
    },
    /// Any other words, in lower case and the singular.
    Words(Vec<String>),
    /// The base that the digits are in.
    Base(String),
    Modulus(String),
}

impl Unit {
    /// Reads words, each with its power. It is `None` if they are no unit.
    pub fn read(words: &[(String, i32)]) -> Option<Self> {
        let lower: Vec<String> = words.iter().map(|(word, _)| word.to_lowercase()).collect();
        if lower.iter().any(|word| QUALIFIERS.split(' ').any(|qualifier| qualifier == word)) {
            return None;
        }
        let singular: Vec<&str> = lower.iter().map(|word| singular(word)).collect();
        match singular[..] {
            ["percent" | "percentage" | "pct", ..] | ["per", "cent", ..] => Some(Self::Percent),
            ["degree" | "deg" | "度"] => Some(Self::Degree),
            ["degree" | "deg", scale @ ("celsius" | "fahrenheit" | "c" | "f")]
            | [scale @ ("celsius" | "fahrenheit")] => Some(Self::Words(vec![scale.chars().take(1).collect()])),
            ["squared" | "cubed", ..] => None,
            _ => Self::measure(words).or_else(|| Some(Self::Words(singular.into_iter().map(Into::into).collect()))),
        }
    }

    pub fn currency(name: &str) -> Self {
        Self::Measure { readings: look_up(name, 1), is_open: false }
    }

    /// This unit after an amount with a currency sign, as in "$5 a day". One that stands on its own overrules the sign.
    pub fn after_sign(self, currency: &str) -> Self {
        match self {
            Self::Words(_) => Self::currency(currency),
            Self::Measure { readings: rates, is_open } if rates.iter().all(Reading::is_bare_rate) => {
                let price = look_up(currency, 1);
                Self::Measure { readings: [products(&price, &rates), price].concat(), is_open }
            }
            own => own,
        }
    }

    /// Between two measures, the factors that may turn an amount in this one into an amount in `wanted`.
    pub fn conversions(&self, wanted: &Self) -> Option<Vec<RBig>> {
        let (Self::Measure { readings: own, is_open }, Self::Measure { readings: others, is_open: other_is_open }) =
            (self, wanted)
        else {
            return None;
        };
        let pairs = || own.iter().flat_map(|one| others.iter().map(move |other| (one, other)));
        let mut alike = pairs().filter(|(one, other)| one.dimensions == other.dimensions).peekable();
        if let Some(fullest) = alike.peek().map(|(one, _)| one.dimensions.len()) {
            let alike = alike.filter(|(one, _)| one.dimensions.len() == fullest);
            let mut factors = Vec::from_iter(alike.map(|(one, other)| &one.size / &other.size));
            // An ambiguous unit means the same on both sides.
            factors.truncate(if own == others { 1 } else { usize::MAX });
            return Some(factors);
        }
        let are_rivals = pairs().any(|(one, other)| RIVALS.iter().any(|it| one.is_one_of(it) && other.is_one_of(it)));
        // "5 miles each trip" may be what "5 mph" is about, and "5 kg each" is never "5 cm".
        let is_within =
            |part: &Reading, whole: &Reading| part.dimensions.iter().all(|it| whole.dimensions.contains(it));
        let is_related = pairs().any(|(one, other)| {
            is_within(one, other) || is_within(other, one) || one.is_bare_rate() || other.is_bare_rate()
        });
        Some(if (*is_open || *other_is_open) && is_related && !are_rivals { vec![RBig::ONE] } else { Vec::new() })
    }

    /// The measure that the words begin with.
    fn measure(words: &[(String, i32)]) -> Option<Self> {
        let is_inch = |next: &(String, i32)| next.1 < 0 || matches!(next.0.as_str(), "per" | "squared" | "cubed");
        let preposition = words.windows(2).position(|pair| pair[0].0 == "in" && pair[0].1 == 1 && !is_inch(&pair[1]));
        let mut lengths = (1..=preposition.unwrap_or(words.len())).rev();
        let (length, mut readings) = lengths.find_map(|length| Some((length, readings_of(&words[..length])?)))?;
        let is_open = length < words.len()
            || words.iter().any(|(word, _)| word != "per" && is_rate_word(word))
            || readings.iter().all(Reading::is_bare_rate);
        let rate = words[..length].iter().position(|(word, power)| is_rate_word(word) || *power < 0);
        let before_rate = rate.and_then(|rate| readings_of(&words[..rate])).unwrap_or_default();
        readings.extend(before_rate.into_iter().filter(|reading| is_open || reading.is_one_of(&CURRENCIES)));
        Some(Self::Measure { readings, is_open })
    }
}

/// `None` unless all the words are those of a measure.
fn readings_of(words: &[(String, i32)]) -> Option<Vec<Reading>> {
    let mut factors: Vec<(&str, i32)> = Vec::new();
    let mut next_power = 1;
    for (word, power) in words {
        match word.as_str() {
            word if is_rate_word(word) => next_power *= -1,
            "square" | "sq" => next_power *= 2,
            "cubic" | "cu" => next_power *= 3,
            "squared" => factors.last_mut()?.1 *= 2,
            "cubed" => factors.last_mut()?.1 *= 3,
            "mph" => factors.extend([("mi", 1), ("h", -1)]),
            "kph" => factors.extend([("km", 1), ("h", -1)]),
            word => factors.push((word, power * std::mem::replace(&mut next_power, 1))),
        }
    }
    let factors = factors.into_iter().map(|(word, power)| look_up(word, power));
    factors.reduce(|all, next| products(&all, &next)).filter(|readings| !readings.is_empty())
}

fn products(some: &[Reading], others: &[Reading]) -> Vec<Reading> {
    some.iter().flat_map(|one| others.iter().map(|other| one.times(other))).collect()
}

/// Whether the word divides by the unit that follows it.
pub fn is_rate_word(word: &str) -> bool {
    matches!(word, "per" | "each" | "every" | "a" | "an")
}

pub fn is_unit(word: &str) -> bool {
    !look_up(word, 1).is_empty()
        || matches!(word, "mph" | "kph" | "sq" | "square" | "cubic" | "per" | "pct" | "deg" | "rad")
}

pub fn is_scale(word: &str) -> bool {
    scale(word).is_some()
}

pub fn scale(word: &str) -> Option<i32> {
    let word = word.to_lowercase();
    SCALE_WORDS.iter().find(|(name, _)| *name == singular(&word)).map(|(_, power)| *power)
}

/// Each meaning of the word, raised to `power`.
fn look_up(word: &str, power: i32) -> Vec<Reading> {
    let lower = word.to_lowercase();
    let name = if word.len() > 3 { singular(&lower) } else { word };
    let is_named = |spellings: &str| spellings.split(' ').any(|spelling| spelling == word || spelling == name);
    let mut readings = Vec::new();
    for (dimension, units) in MEASURES {
        for (numerator, denominator, _) in units.iter().filter(|(_, _, spellings)| is_named(spellings)) {
            let size = (RBig::from(*numerator) / RBig::from(*denominator)).pow(power as isize);
            readings.push(Reading { size, dimensions: vec![(dimension, power)] });
        }
    }
    readings
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| stem.len() > 2 && !stem.ends_with('u')).unwrap_or(word)
}
