-- Made-up figures for examples/sales.py. Change them, and the report changes.
CREATE TABLE sales (month TEXT, region TEXT, product TEXT, revenue INTEGER);
INSERT INTO sales VALUES
    ('2026-10', 'East',  'kettles',  41000), ('2026-11', 'East',  'kettles',  42500),
    ('2026-10', 'East',  'blenders', 58000), ('2026-11', 'East',  'blenders', 19000),
    ('2026-10', 'East',  'toasters', 33000), ('2026-11', 'East',  'toasters', 32000),
    ('2026-10', 'West',  'kettles',  39000), ('2026-11', 'West',  'kettles',  38000),
    ('2026-10', 'West',  'blenders', 51000), ('2026-11', 'West',  'blenders', 54000),
    ('2026-10', 'West',  'toasters', 47000), ('2026-11', 'West',  'toasters', 46500),
    ('2026-10', 'North', 'kettles',  52000), ('2026-11', 'North', 'kettles',  53000),
    ('2026-10', 'North', 'blenders', 28000), ('2026-11', 'North', 'blenders', 27500),
    ('2026-10', 'North', 'toasters', 30000), ('2026-11', 'North', 'toasters', 31000);

CREATE TABLE events (month TEXT, region TEXT, product TEXT, note TEXT);
INSERT INTO events VALUES
    ('2026-11', 'East',  'kettles',  'The packaging was redesigned.'),
    ('2026-11', 'East',  'blenders', 'A warehouse flood left the shops out of stock for 18 days.'),
    ('2026-11', 'East',  'toasters', 'The list price went up by 2%.'),
    ('2026-11', 'West',  'kettles',  'A safety recall took one model off the shelves.'),
    ('2026-11', 'West',  'blenders', 'A television campaign ended.'),
    ('2026-11', 'West',  'toasters', 'A competitor cut its prices by 30%.'),
    ('2026-11', 'North', 'kettles',  'The largest distributor ended its contract.'),
    ('2026-11', 'North', 'blenders', 'A port strike delayed deliveries.'),
    ('2026-11', 'North', 'toasters', 'The online shop was down for a week.');
