"""The tool tasks that no prompt or grammar was tuned on."""

from typing import Any

from benchmarks.peers.tools import calculator, look_up


def get_painting(title: str) -> dict[str, Any]:
    """A painting's artist, room and width in centimetres."""
    paintings = {
        "Solitude": ("Varga", "Rotunda", 126),
        "Lanterns": ("Quintero", "Atrium", 84),
        "Thaw": ("Ishida", "Loggia", 203),
    }
    return dict(zip(("artist", "room", "width_cm"), look_up(paintings, title), strict=True))


def insured_value(title: str) -> int:
    """The amount that a painting is insured for, in euros."""
    return look_up({"Solitude": 7400, "Lanterns": 15200, "Thaw": 4650}, title)


def agent_of(artist: str) -> str:
    """The agent who represents an artist."""
    return look_up({"Varga": "Pemberton", "Quintero": "Adeyemi", "Ishida": "Rasmussen"}, artist)


def commission(agent: str) -> float:
    """What an agent charges for one sale, in euros."""
    return look_up({"Pemberton": 340, "Adeyemi": 515, "Rasmussen": 275}, agent)


def room_rent(room: str) -> float:
    """The cost of renting a room for one evening, in euros."""
    return look_up({"Rotunda": 860, "Atrium": 1240, "Loggia": 390}, room)


GALLERY: list[tuple[Any, ...]] = [
    ("Who is the agent of the artist who painted Thaw?", "Rasmussen"),
    ("How much are Solitude and Lanterns insured for in total?", 22600),
    ("What would it cost to rent the Loggia for 6 evenings?", 2340),
    ("How many centimetres wider is Thaw than Lanterns?", 119),
    ("What does an evening cost in the room where Solitude hangs?", 860),
    ("How much does Quintero's agent charge for a sale?", 515),
    ("Which painting is insured for more, Thaw or Solitude? Give only its title.", "Solitude", "Thaw"),
    ("What is the average rent for an evening of the Rotunda and the Atrium?", 1050),
    ("What does the agent of the artist behind Solitude charge for one sale?", 340),
    ("How much less does Rasmussen charge for a sale than Adeyemi?", 240),
    ("I want the Atrium for 2 evenings and the Rotunda for 3. What is my bill?", 5060),
    ("Which agent represents the painter of Lanterns?", "Adeyemi"),
]


def skipper_of(boat: str) -> str:
    """The name of a boat's skipper."""
    return look_up({"Petrel": "Halvard", "Marigold": "Noor", "Corsair": "Emeka", "Juniper": "Sabine"}, boat)


def years_at_sea(skipper: str) -> int:
    """How many years a skipper has been sailing."""
    return look_up({"Halvard": 31, "Noor": 9, "Emeka": 23, "Sabine": 16}, skipper)


def boat_details(boat: str) -> dict[str, Any]:
    """A boat's pier, length in feet and fuel tank size in litres."""
    boats = {
        "Petrel": ("Ropewalk", 44, 380),
        "Marigold": ("Saltside", 28, 145),
        "Corsair": ("Beacon", 67, 920),
        "Juniper": ("Saltside", 36, 260),
    }
    return dict(zip(("pier", "length_feet", "tank_litres"), look_up(boats, boat), strict=True))


def mooring_fee(pier: str) -> float:
    """The fee for mooring at a pier for one night, in dollars."""
    return look_up({"Ropewalk": 47, "Saltside": 35, "Beacon": 83}, pier)


MARINA: list[tuple[Any, ...]] = [
    ("For how many years has the skipper of the Corsair been sailing?", 23),
    ("How many litres do the fuel tanks of the Petrel and the Juniper hold together?", 640),
    ("What would 8 nights at the Ropewalk pier cost me?", 376),
    ("How much is a night at the pier where the Marigold is moored?", 35),
    ("By how many feet is the Corsair longer than the Marigold?", 39),
    ("Who has been sailing longer, Emeka or Sabine? Give only the name.", "Emeka", "Sabine"),
    ("How many years at sea do Halvard, Noor and Sabine have between them?", 56),
    ("What does it cost to keep the Corsair at its pier for 5 nights?", 415),
    ("How many years of sailing does the Juniper's skipper have?", 16),
    ("How much more does a night cost at the Beacon pier than at Saltside?", 48),
    ("If I fill the Marigold's tank from empty 3 times, how many litres is that?", 435),
    ("What is the nightly fee at the Petrel's pier?", 47),
]


UNSEEN: dict[str, tuple[list[Any], list[Any]]] = {
    "gallery": ([get_painting, insured_value, agent_of, commission, room_rent, calculator], GALLERY),
    "marina": ([skipper_of, years_at_sea, boat_details, mooring_fee, calculator], MARINA),
}
