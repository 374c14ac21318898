"""The tool tasks that no prompt or grammar was tuned on."""

from typing import Any

from benchmarks.peers.tools import calculator, look_up


def species_of(animal: str) -> str:
    """The species of an animal, given its name."""
    return look_up({"Pablo": "tapir", "Nuri": "okapi", "Tilda": "walrus", "Otto": "llama"}, animal)


def weight(animal: str) -> int:
    """How much an animal weighs, in kilograms."""
    return look_up({"Pablo": 214, "Nuri": 268, "Tilda": 835, "Otto": 142}, animal)


def care_sheet(species: str) -> dict[str, Any]:
    """A species' enclosure, food and kilograms of food per day."""
    sheets = {
        "tapir": ("Riverbank", "fruit", 13),
        "okapi": ("Thicket", "leaves", 19),
        "walrus": ("Lagoon", "clams", 32),
        "llama": ("Hilltop", "hay", 4),
    }
    return dict(zip(("enclosure", "food", "kilograms_per_day"), look_up(sheets, species), strict=True))


def keeper(enclosure: str) -> str:
    """The keeper who looks after an enclosure."""
    return look_up({"Riverbank": "Okafor", "Thicket": "Lindqvist", "Lagoon": "Marchetti", "Hilltop": "Sato"}, enclosure)


def food_cost(food: str) -> float:
    """What one kilogram of a food costs, in dollars."""
    return look_up({"fruit": 6, "leaves": 3, "clams": 11, "hay": 2}, food)


ZOO: list[tuple[Any, ...]] = [
    ("How much do Pablo and Nuri weigh together?", 482),
    ("In which enclosure does Tilda live?", "Lagoon"),
    ("What would 45 kilograms of clams cost?", 495),
    ("Who is the keeper of the enclosure where the okapi lives?", "Lindqvist"),
    ("How much heavier is Tilda than Otto?", 693),
    ("How many kilograms of food does Nuri get a day?", 19),
    ("Who is lighter, Nuri or Pablo? Give only the name.", "Pablo", "Nuri"),
    ("How many kilograms of food does a tapir eat in 7 days?", 91),
    ("Which keeper looks after Pablo's enclosure?", "Okafor"),
    ("What is the average weight of Otto and Nuri?", 205),
    ("What does it cost to feed a walrus for one day?", 352),
    ("What does a kilogram of the food that the walrus eats cost?", 11),
]


def get_song(title: str) -> dict[str, Any]:
    """A song's band, length in seconds and number of plays."""
    songs = {
        "Undertow": ("Foxglove", 247, 5300),
        "Daybreak": ("Tinsel", 183, 8750),
        "Embers": ("Mosaic", 316, 2140),
    }
    return dict(zip(("band", "seconds", "plays"), look_up(songs, title), strict=True))


def label_of(band: str) -> str:
    """The record label that a band is signed to."""
    return look_up({"Foxglove": "Redwax", "Tinsel": "Halcyon", "Mosaic": "Bluenoise"}, band)


def founder(label: str) -> str:
    """The person who founded a record label."""
    return look_up({"Redwax": "Castellano", "Halcyon": "Whitlock", "Bluenoise": "Devereux"}, label)


def concert_fee(band: str) -> float:
    """What a band charges for one concert, in euros."""
    return look_up({"Foxglove": 1450, "Tinsel": 2600, "Mosaic": 980}, band)


MUSIC: list[tuple[Any, ...]] = [
    ("Who founded the label that Tinsel is signed to?", "Whitlock"),
    ("How many seconds do the songs Undertow and Daybreak last together?", 430),
    ("What would Foxglove charge for 4 concerts?", 5800),
    ("Which label is the band behind the song Embers signed to?", "Bluenoise"),
    ("How many more plays does Daybreak have than Embers?", 6610),
    ("What does the band that recorded Daybreak charge for a concert?", 2600),
    ("Which song is longer, Embers or Undertow? Give only its title.", "Embers", "Undertow"),
    ("I want one concert each from Foxglove, Tinsel and Mosaic. What does that come to?", 5030),
    ("Who is the founder of the label of the band that plays Undertow?", "Castellano"),
    ("If I listen to Embers 3 times in a row, how many seconds does that take?", 948),
    ("How much less does Mosaic charge for a concert than Foxglove?", 470),
    ("What do I pay for 2 concerts by Tinsel and 3 by Mosaic?", 8140),
]

UNSEEN: dict[str, tuple[list[Any], list[Any]]] = {
    "zoo": ([species_of, weight, care_sheet, keeper, food_cost, calculator], ZOO),
    "music": ([get_song, label_of, founder, concert_fee, calculator], MUSIC),
}
