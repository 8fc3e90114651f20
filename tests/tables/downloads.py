"""Synthetic files in the shapes that people download, each made from the same rows of x and y.

A maker returns text, or for a workbook its rows. Its formula says what the file calls x and y.
"""

from datetime import date, timedelta

DOWNLOADS = {}
CARS = ["ford torino", "amc rebel sst", "datsun", "buick skylark, deluxe"]


def download(formula):
    def register(make):
        DOWNLOADS[make.__name__] = make, formula
        return make

    return register


def day(k):
    return date(2020, 1, 1) + timedelta(k)


def lines(rows, form):
    return "".join(form(k, x, y) + "\n" for k, (x, y) in enumerate(rows))


@download("`2021` ~ `2020`")
def world_bank(rows):
    return (
        '\ufeff"Data Source","Synthetic Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
        '"Country Name","Country Code","Indicator Name","2019","2020","2021",\n'
        + lines(rows, lambda k, x, y: f'"Land {k}, Rep.","L{k}","GDP (% a year)","","{x}","{y}",')
    )


@download("`2021 [YR2021]` ~ `2020 [YR2020]`")
def world_bank_databank(rows):
    return (
        "Country Name,Series Code,2020 [YR2020],2021 [YR2021]\n"
        + lines(rows, lambda k, x, y: f"Land {k},NY.GDP,{x},{y}")
        + "Nowhere,NY.GDP,..,..\n,,,\n,,,\n,,,\nData from database: Synthetic Indicators,,,\n"
        "Last Updated: 06/28/2024,,,\n"
    )


@download("`2021` ~ `2020`")
def eurostat_tsv(rows):
    flags = ["", "p", "", "bep", "e", "d"]
    return (
        "freq,unit,geo\\TIME_PERIOD\t2019 \t2020 \t2021 \r\n"
        + lines(rows, lambda k, x, y: f"A,PC,R{k}\t: \t{x} {flags[k % 3]}\t{y} {flags[k % 6]}\r")
        + "A,PC,XX\t: \t: z\t: c\r\n"
    )


@download("`2021` ~ `2020`")
def eurostat_workbook(rows):
    return [
        ["Data extracted on 01/02/2024 10:00:00 from [SYNTHETIC]"],
        ["Dataset: ", "A synthetic rate [syn_10]"],
        ["Last updated: ", "31/01/2024 23:00"],
        [],
        ["Time frequency", None, "Annual"],
        ["Unit of measure", None, "Percentage"],
        [],
        ["TIME", "2020", None, "2021", None],
        ["GEO (Labels)"],
        *([f"Land {k}", x, None, y, "p" * (k % 3 == 0)] for k, (x, y) in enumerate(rows)),
        ["Nowhere", ":", None, ":"],
        [],
        ["Special value"],
        [":", "not available"],
        ["Available flags:"],
        ["p", "provisional"],
    ]


@download("RATE ~ SPREAD")
def fred_text(rows):
    return (
        "Title:               A Synthetic Rate, Daily\nSeries ID:           RATE\n"
        "Source:              None\nDate Range:          2020-01-01 to 2024-01-01\n"
        "Notes:               Averages of daily figures, in percent. For more on\n"
        "                     RATE and its sources, see the release.\n\n"
        "DATE         SPREAD    RATE\n"
        + lines(rows, lambda k, x, y: f"{day(k)} {x:8} {y:7}")
        + "2024-01-01        .       .\n"
    )


@download("RATE ~ SPREAD")
def fred_workbook(rows):
    return [
        ["Graph Observations"],
        ["Link: see the site"],
        [],
        ["RATE", "A synthetic rate, percent"],
        ["SPREAD", "A synthetic spread, percent"],
        [],
        ["Frequency: Daily"],
        ["observation_date", "RATE", "SPREAD"],
        *([day(k), y, x] for k, (x, y) in enumerate(rows)),
    ]


@download("average ~ trend")
def noaa_csv(rows):
    notes = (
        '# These data are synthetic, and free.\n# The "average" is monthly, average, or not\n#\n'
    )
    return notes * 20 + "year,month,trend,average\n" + lines(rows, "{:04},1,{},{}".format)


@download("x3 ~ x2")
def noaa_text(rows):
    notes = (
        "# Synthetic means, by month. See the notes\n#\n#   decimal   monthly\n#   date   mean\n"
    )
    return notes + lines(rows, lambda k, x, y: f" {1900 + k // 12} {k % 12 + 1:4} {x:9} {y:9}")


@download("WVHT ~ WSPD")
def noaa_buoy(rows):
    return "#YY  MM DD WSPD  WVHT\n#yr  mo dy m/s      m\n" + lines(
        rows, lambda k, x, y: f"{day(k):%Y %m %d} {x:5} {y:6}"
    )


@download("flow ~ stage")
def usgs_rdb(rows):
    return (
        "# Synthetic data\n#\n#  TS   parameter   Description\n#  1    00060   flow\n#\n"
        "agency_cd\tdatetime\tstage\tflow\tflow_cd\n5s\t20d\t14n\t14n\t10s\n"
        + lines(rows, lambda k, x, y: f"USGS\t{day(k)}\t{x}\t{y}\tA")
    )


@download("x0 ~ x2")
def uci_cars(rows):
    return lines(rows, lambda k, x, y: f'{y:<7} {k % 4 + 4}   {x:<8} {k % 9}\t"{CARS[k % 4]}"')


@download("x3 ~ x1")
def uci_census(rows):
    kinds = ["State-gov", "?", "C", "Private"]
    return "|1x3 Cross validator\n" + lines(rows, lambda k, x, y: f"{kinds[k % 4]}, {x}, Male, {y}")


@download("x1 ~ x0")
def uci_doubled_tabs(rows):
    return lines(rows, lambda k, x, y: f"{x}\t{'\t' * (k % 9 == 4)}{y}\t{k % 3}")


@download("x1 ~ x0")
def arff(rows):
    top = "% Synthetic, for tests\n@relation r\n@attribute a real\n@attribute b real\n@data\n"
    return top + lines(rows, lambda k, x, y: f"{x},{y}")


@download("y ~ x")
def nist(rows):
    return (
        "Dataset Name:  Synthetic (Synthetic.dat)\n\nData:          1 Response Variable (y)\n"
        "               1 Predictor Variable (x)\n\nModel:         Linear Class\n"
        "               2 Parameters (B0,B1)\n\n               y = B0 + B1*x + e\n\n"
        "     Parameter          Estimate             of Estimate\n\n"
        "        B0        -0.25     0.23\n        B1         1.00      0.42E-03\n\n"
        "Regression    1     42.1   42.1   54.5\nResidual     34     26.6   0.78\n\n   \n"
        "Data:       y          x\n" + lines(rows, lambda k, x, y: f"    {y:10} {x:10}") + "   \n"
    )


@download("Q2 ~ Q1")
def qualtrics(rows):
    return (
        "StartDate,Duration (in seconds),Q1,Q2,Q3\n"
        'Start Date,Duration (in seconds),"How many,\nroughly?",How much?,Anything else?\n'
        + ",".join(f'"{{""ImportId"":""QID{k}""}}"' for k in range(5))
        + "\n"
        + lines(rows, lambda k, x, y: f"{day(k)} 10:00:00,{k % 50},{x},{y},{'No' * (k % 2)}")
    )


@download("Absorbance ~ Conc")
def spectrometer(rows):
    return (
        "Instrument;UV-1\nMode;Absorbance\nSlit;1,5\nCycles;3\nDate;01.02.2024\n[Data]\n"
        "Conc;Absorbance\nmg/L;AU\n"
        + lines(rows, lambda k, x, y: f"{x};{y}".replace(".", ","))
        + "[End]\n"
    )


@download("Temp ~ Volt")
def data_logger(rows):
    return (
        '"TOA5","Station","CR1000","1234","CR1000.Std.32","CPU:run.CR1","5678","Table1"\n'
        '"TIMESTAMP","RECORD","Volt","Temp"\n"TS","RN","Volts","Deg C"\n"","","Min","Avg"\n'
        + lines(rows, lambda k, x, y: f'"{day(k)} 00:00:00",{k},{x},{y}')
    )


@download("`Voltage (V)` ~ `Time (s)`")
def oscilloscope(rows):
    return "Scope capture\n\nTime (s) Voltage (V)\n-------- -----------\n" + lines(
        rows, lambda k, x, y: f"{x} {y}"
    )


@download("`sale price` ~ `floor area`")
def aligned_report(rows):
    towns = ["New York", "Paris", "Rio de Janeiro"]
    return "home town         floor area   sale price\n" + lines(
        rows, lambda k, x, y: f"{towns[k % 3]:16} {x:11} {y:12}"
    )


@download("y ~ x")
def numpy_savetxt(rows):
    return "# x y\n" + lines(rows, lambda k, x, y: f"{x:.18e} {y:.18e}")


@download("y ~ x")
def r_write_table(rows):
    return '"x" "car" "y"\n' + lines(rows, lambda k, x, y: f'"row {k}" {x} "{CARS[k % 4]}" {y}')


@download("Balance ~ Amount")
def bank_statement(rows):
    return (
        'Account,12345678\nPeriod,01/01/2020,31/12/2023\nBalance,"1,234.50"\n\n'
        "Date,Payee,Amount,Balance,Memo\n"
        + lines(rows, lambda k, x, y: f'{day(k)},"Shop, Inc",{x},{y}' + ",refund" * (k % 5 == 1))
        + "\nClosing balance,1234.50\nEnd of statement\n"
    )


@download("y ~ x")
def factor_returns(rows):
    table = ",x,y\n" + lines(rows, lambda k, x, y: f"{190001 + k},{x:8},{y:8}")
    other = ",x,y\n" + lines(rows, lambda k, x, y: f"{1001 + k},{y:8},{x:8}")
    return (
        f"This file is synthetic, and has no source.\nIts returns are in percent.\n\n{table}\n"
        f" Annual Factors: January-December \n{other}\nCopyright nobody\n"
    )


@download("y ~ x")
def pages_of_a_report(rows):
    top = "Synthetic report\n\nx,y\nm,kg\n"
    pages = (rows[k : k + 50] for k in range(0, len(rows), 50))
    return "\n".join(top + lines(page, lambda k, x, y: f"{x},{y}") for page in pages)


@download("y ~ x")
def comments_among_rows(rows):
    remark = "# restarted, by hand, twice\n#9,9,9\n"
    return "day,x,y\n" + lines(rows, lambda k, x, y: remark * (k % 150 == 7) + f"{day(k)},{x},{y}")


@download("y ~ x")
def psql(rows):
    return " x | y\n---+---\n" + lines(rows, " {1} | {2}".format) + f"({len(rows)} rows)\n"


@download("y ~ x")
def remarks_without_quotes(rows):
    return "x,y,remark\n" + lines(rows, lambda k, x, y: f"{x},{y},{CARS[k % 4]}")


@download("y ~ x")
def workbook_with_two_tables(rows):
    return [
        [None, "Table 1"],
        [None, "x", "y", "note", "note"],
        [None, "cm", "kg"],
        *([None, x, y, "ok"] for x, y in rows),
        [],
        [None, "Table 2"],
        [None, "group", "mean", "n"],
        *([None, "ab"[k % 2], k, 3] for k in range(40)),
    ]


@download("x1 ~ x0")
def workbook_with_no_header(rows):
    return [["Synthetic readings"], [], *map(list, rows)]
