"""Tool tasks of two to five calls over made-up data. Prompts are tuned on these, and figures come from `UNSEEN`.

A task is (question, expected), or (question, expected, a rival answer that must not be named).
"""

from typing import Any

from benchmarks.peers.tools import calculator, look_up
from benchmarks.peers.unseen_tasks import UNSEEN


def price(product: str) -> float:
    """The price of one unit of a product, in dollars."""
    return look_up({"lamp": 34, "kettle": 27, "stool": 58, "rug": 115}, product)


def stock(product: str) -> int:
    """How many units of a product are in the warehouse."""
    return look_up({"lamp": 41, "kettle": 96, "stool": 13, "rug": 22}, product)


def get_order(order_id: str) -> dict[str, Any]:
    """An order's customer, product and quantity."""
    orders = {"A17": ("Mira", "lamp", 3), "B52": ("Tomas", "rug", 2), "C09": ("Ines", "kettle", 7)}
    return dict(zip(("customer", "product", "quantity"), look_up(orders, order_id), strict=True))


def customer_city(customer: str) -> str:
    """The city where a customer lives."""
    return look_up({"Mira": "Ghent", "Tomas": "Brno", "Ines": "Porto"}, customer)


def shipping_fee(city: str) -> float:
    """The fee for shipping to a city, in dollars."""
    return look_up({"Ghent": 9, "Brno": 16, "Porto": 21}, city)


SHOP = [
    ("What do a lamp and a stool cost together?", 92),
    ("How much would 6 kettles cost?", 162),
    ("What is the total value of all the rugs in the warehouse?", 2530),
    ("In which city does the customer of order B52 live?", "Brno"),
    ("What is the shipping fee to the city where Ines lives?", 21),
    ("How many more kettles than lamps are in stock?", 55),
    ("What is the shipping fee for order A17?", 9),
    ("What do the goods of order C09 cost in total?", 189),
    ("Which is cheaper, the stool or the kettle? Give only its name.", "kettle", "stool"),
    ("What is the average price of the lamp and the stool?", 46),
    ("How many units are in stock of the product in order B52?", 22),
    ("I buy 2 stools and have them shipped to Porto. What do I pay in all?", 137),
]


def manager(employee: str) -> str:
    """The name of an employee's manager."""
    return look_up({"Anil": "Greta", "Bea": "Hugo", "Greta": "Yusuf", "Hugo": "Yusuf"}, employee)


def salary(employee: str) -> int:
    """An employee's monthly salary."""
    return look_up({"Anil": 4100, "Bea": 3850, "Greta": 5600, "Hugo": 5250, "Yusuf": 7900}, employee)


def department(employee: str) -> str:
    """The department that an employee works in."""
    return look_up({"Anil": "Design", "Bea": "Legal", "Greta": "Research", "Hugo": "Legal", "Yusuf": "Board"}, employee)


def department_info(name: str) -> dict[str, int]:
    """Returns the budget, headcount and floor of a department."""
    known = {"Design": (84000, 12, 3), "Legal": (45500, 7, 6), "Research": (132000, 24, 11), "Board": (20000, 4, 14)}
    return dict(zip(("budget", "headcount", "floor"), look_up(known, name), strict=True))


STAFF = [
    ("How much does Anil's manager earn a month?", 5600),
    ("Who is the manager of Bea's manager?", "Yusuf"),
    ("What does Bea earn in a year?", 46200),
    ("On which floor does Greta work?", 11),
    ("What is the difference between the salaries of Hugo and Anil?", 1150),
    ("What is the budget per head in the Design department?", 7000),
    ("How many people work in Legal and Research combined?", 31),
    ("How much more than Bea does her manager earn?", 1400),
    ("Who earns more, Hugo or Greta? Give only the name.", "Greta", "Hugo"),
    ("What is the budget of the department of Anil's manager?", 132000),
    ("What would Greta's salary be after a 10% raise?", 6160),
    ("Add up the salaries of Anil, Bea, Greta and Hugo.", 18800),
]


def get_flight(number: str) -> dict[str, Any]:
    """A flight's destination, fare and minutes in the air."""
    flights = {"WL204": ("Lima", 620, 410), "WL77": ("Hanoi", 845, 695), "WL913": ("Tunis", 230, 155)}
    return dict(zip(("destination", "fare", "minutes"), look_up(flights, number), strict=True))


def hotel_rate(city: str) -> float:
    """The price of one hotel night in a city, in euros."""
    return look_up({"Lima": 74, "Hanoi": 48, "Tunis": 61}, city)


def country_of(city: str) -> str:
    """The country that a city is in."""
    return look_up({"Lima": "Peru", "Hanoi": "Vietnam", "Tunis": "Tunisia"}, city)


def visa_fee(country: str) -> float:
    """What a visa for a country costs, in euros."""
    return look_up({"Peru": 33, "Vietnam": 52, "Tunisia": 18}, country)


TRAVEL = [
    ("What do 5 hotel nights in Lima cost?", 370),
    ("How much is a hotel night at the destination of flight WL77?", 48),
    ("What is the visa fee for the country that Tunis is in?", 18),
    ("How many minutes longer is flight WL77 than flight WL204?", 285),
    ("To which country does flight WL204 go?", "Peru"),
    ("What do the visas for Peru and Vietnam cost together?", 85),
    ("What is the visa fee for the country where flight WL77 lands?", 52),
    ("Where is a hotel night more expensive, in Hanoi or in Tunis? Give only the city.", "Tunis", "Hanoi"),
    ("Three people take flight WL913. What is the sum of their fares?", 690),
    ("What does one hotel night in each of Lima, Hanoi and Tunis add up to?", 183),
]


def crop_of(field: str) -> str:
    """The crop that grows in a field."""
    return look_up({"Northgate": "barley", "Millpond": "flax", "Stonecross": "rye"}, field)


def area(field: str) -> float:
    """The area of a field, in hectares."""
    return look_up({"Northgate": 26, "Millpond": 14, "Stonecross": 38}, field)


def crop_facts(crop: str) -> dict[str, Any]:
    """Gives a crop's tonnes per hectare, days to ripen and buyer."""
    crops = {"barley": (7, 95, "Maltwerk"), "flax": (2, 110, "Linova"), "rye": (5, 128, "Brodhaus")}
    return dict(zip(("tonnes_per_hectare", "days_to_ripen", "buyer"), look_up(crops, crop), strict=True))


def market_price(crop: str) -> float:
    """The price of one tonne of a crop."""
    return look_up({"barley": 185, "flax": 470, "rye": 160}, crop)


FARM = [
    ("What is a tonne of the crop in the Millpond field worth?", 470),
    ("How large are the Northgate and Stonecross fields together?", 64),
    ("Who buys the crop that grows in Stonecross?", "Brodhaus"),
    ("What would 12 tonnes of barley sell for?", 2220),
    ("By how much does the price of flax exceed that of rye?", 310),
    ("How many days does the crop in Northgate take to ripen?", 95),
    ("What is the mean area of Millpond and Northgate?", 20),
    ("Which field is smaller, Stonecross or Northgate? Give only its name.", "Northgate", "Stonecross"),
    ("How many tonnes will the Stonecross field yield?", 190),
    ("What is the price of 3 tonnes of rye plus 2 tonnes of flax?", 1420),
]


def club_of(player: str) -> str:
    """The club that a player plays for."""
    return look_up({"Dario": "Rovers", "Keiko": "Comets", "Milan": "Harriers"}, player)


def goals(player: str) -> int:
    """How many goals a player has scored this season."""
    return look_up({"Dario": 17, "Keiko": 29, "Milan": 8}, player)


def get_club(club: str) -> dict[str, Any]:
    """A club's coach, stadium and points."""
    clubs = {
        "Rovers": ("Ferreira", "Oakfield", 54),
        "Comets": ("Nyberg", "Skyline", 71),
        "Harriers": ("Abara", "Moorside", 39),
    }
    return dict(zip(("coach", "stadium", "points"), look_up(clubs, club), strict=True))


def capacity(stadium: str) -> int:
    """How many seats a stadium has."""
    return look_up({"Oakfield": 12400, "Skyline": 31000, "Moorside": 8600}, stadium)


LEAGUE = [
    ("How many goals have Dario and Milan scored between them?", 25),
    ("Who coaches the club that Keiko plays for?", "Nyberg"),
    ("How many seats does the stadium of the Harriers have?", 8600),
    ("By how many points do the Comets lead the Rovers?", 17),
    ("What would 3 full houses at Oakfield add up to?", 37200),
    ("How many points does Milan's club have?", 39),
    ("Who has scored fewer goals, Keiko or Dario? Give only the name.", "Dario", "Keiko"),
    ("What is the capacity of the stadium where Dario's club plays?", 12400),
    ("How many more seats has Skyline than Moorside?", 22400),
    ("What is the average number of goals of Dario, Keiko and Milan?", 18),
]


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


DOMAINS: dict[str, tuple[list[Any], list[Any]]] = {
    "shop": ([price, stock, get_order, customer_city, shipping_fee, calculator], SHOP),
    "staff": ([manager, salary, department, department_info, calculator], STAFF),
    "travel": ([get_flight, hotel_rate, country_of, visa_fee, calculator], TRAVEL),
    "farm": ([crop_of, area, crop_facts, market_price, calculator], FARM),
    "league": ([club_of, goals, get_club, capacity, calculator], LEAGUE),
    "zoo": ([species_of, weight, care_sheet, keeper, food_cost, calculator], ZOO),
    "music": ([get_song, label_of, founder, concert_fee, calculator], MUSIC),
    **UNSEEN,
}
