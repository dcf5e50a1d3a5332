//! What the tasks' tables are about. No table or column name is in both splits.
//!
//! Each line is a table, a column that names a row, a column of kinds, two columns of numbers, and four kinds.

use super::Random;

pub const TRAIN: &[&str] = &[
    "users name country age score France Spain Japan Peru",
    "employees name department salary bonus sales legal design support",
    "products title category price stock toys tools food games",
    "orders customer status amount quantity open paid sent lost",
    "books title genre pages copies crime poetry history travel",
    "students name major grade credits math art law music",
    "cars model color speed mileage red blue green black",
    "movies title language rating budget English French Hindi German",
    "cities city region population area north south east west",
    "players player team goals points lions bears hawks wolves",
    "songs song artist plays likes Ada Ben Cleo Dan",
    "flights code airline delay seats Alpha Delta Nova Polar",
    "hotels hotel city rooms stars Paris Rome Oslo Lima",
    "patients patient ward age weight east west day night",
    "accounts owner type balance fee basic gold joint student",
    "tickets subject priority hours replies low high urgent normal",
    "recipes dish cuisine calories minutes Thai Greek Indian Italian",
    "animals animal habitat weight lifespan forest desert ocean river",
    "courses course teacher lessons size Smith Jones Lee Khan",
    "stores store state revenue staff Texas Ohio Utah Iowa",
    "posts headline author views comments Alice Bob Carol Dave",
    "payments payer method total tax cash card check bank",
    "projects project manager cost weeks Anna Mark Sara Tom",
    "games game platform sales reviews mobile console web desktop",
    "houses address district rent floors center harbor park hills",
    "phones model brand memory battery Acme Zen Orbit Pixel",
    "events event venue guests days hall garden club arena",
    "files filename folder size downloads docs images music backup",
    "jobs role company wage openings Acme Globex Nova Orbit",
    "sensors sensor location reading errors roof lab garage gate",
    "invoices client currency amount discount USD EUR GBP JPY",
    "members email plan visits months free pro trial family",
];

pub const EVAL: &[&str] = &[
    "ships vessel port crew cargo Dover Cork Kiel Porto",
    "trees tree soil height rings clay sand peat chalk",
    "trains route station wagons distance Central Union Airport Market",
    "paintings painting style width bids modern abstract classic pop",
    "farms farmer crop acres harvest corn rice wheat beans",
    "planets planet galaxy mass moons inner outer near far",
    "shoes label material length pairs leather canvas rubber wool",
    "drinks drink flavor sugar volume lemon mint cherry mango",
    "lakes lake continent depth islands Asia Europe Africa America",
    "runners runner coach laps medals Kim Omar Rosa Ivan",
    "machines machine factory power faults Leeds Lyon Turin Graz",
    "parcels sender carrier postage stamps air rail road sea",
];

pub struct Subject {
    pub table: &'static str,
    pub name: &'static str,
    pub kind: &'static str,
    pub numbers: [&'static str; 2],
    pub values: [&'static str; 4],
}

impl Subject {
    /// Reads a line of the lists above, with its numbers and kinds in a random order.
    pub fn parse(line: &'static str, random: &mut Random) -> Self {
        let mut words = line.split(' ');
        let [table, name, kind, a, b, kinds @ ..]: [_; 9] = std::array::from_fn(|_| words.next().expect("nine words"));
        let mut numbers = [a, b];
        let mut values = kinds;
        random.shuffle(&mut numbers);
        random.shuffle(&mut values);
        Self { table, name, kind, numbers, values }
    }
}
