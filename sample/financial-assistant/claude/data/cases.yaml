# Synthetic: every company and figure is invented. Made by convert_convfinqa.py from synthetic.json.
test_cases:
- name: Synthetic_01_cash-flow
  document:
    pre_text: Larkmoor Ledger Systems sells accounting software to credit unions. The table shows its cash flows,
      in thousands of dollars.
    table:
      '2023': {net income: 61240, non-cash expenses: 30115, change in receivables: -4210, net cash from operations: 87145}
      '2022': {net income: 55310, non-cash expenses: 28460, change in receivables: 2975, net cash from operations: 86745}
      '2021': {net income: 49875, non-cash expenses: 26020, change in receivables: -1130, net cash from operations: 74765}
    post_text: Receivables rose in 2023 because annual invoices went out a month later.
  turns:
  - input: What was the net cash from operations in 2022?
    ground_truth: '86745.0'
    turn_config: {turn_program: '86745'}
  - input: And in 2021?
    ground_truth: '74765.0'
    turn_config: {turn_program: '74765'}
  - input: What is the difference?
    ground_truth: '11980.0'
    turn_config: {turn_program: 'subtract(86745, 74765)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '86745'}
        b: {fuzzy: '74765'}
  - input: What percentage change is that?
    ground_truth: '0.16024'
    turn_config: {turn_program: 'subtract(86745, 74765), divide(#0, 74765)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_02_segments
  document:
    pre_text: Quillback Freight reports three segments. Revenue is in millions of dollars.
    table:
      '2023': {road: 1482.6, rail: 644.9, warehousing: 212.5, total revenue: 2340.0}
      '2022': {road: 1390.2, rail: 701.4, warehousing: 168.4, total revenue: 2260.0}
    post_text: Rail revenue fell when a grain contract ended.
  turns:
  - input: What was road revenue in 2023?
    ground_truth: '1482.6'
    turn_config: {turn_program: '1482.6'}
  - input: What do road and rail come to together in that year?
    ground_truth: '2127.5'
    turn_config: {turn_program: 'add(1482.6, 644.9)'}
    evaluations:
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: What was total revenue then?
    ground_truth: '2340.0'
    turn_config: {turn_program: '2340.0'}
  - input: What share of it came from those two segments?
    ground_truth: '0.90919'
    turn_config: {turn_program: 'add(1482.6, 644.9), divide(#0, 2340.0)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_03_debt
  document:
    pre_text: The long-term debt of Tessaly Glassworks falls due as follows, in millions of dollars.
    table:
      amount due: {'2024': 125, '2025': 340, '2026': 85, thereafter: 910, total debt: 1460}
    post_text: The notes due in 2025 bear interest at 4.5% a year.
  turns:
  - input: How much debt falls due in 2025?
    ground_truth: '340.0'
    turn_config: {turn_program: '340'}
  - input: What is a year's interest on it?
    ground_truth: '15.3'
    turn_config: {turn_program: 'multiply(340, 4.5%)'}
    evaluations:
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: What fraction of total debt falls due in 2025?
    ground_truth: '0.23288'
    turn_config: {turn_program: 'divide(340, 1460)'}
    expected_tools:
    - name: divide
      args:
        a: {fuzzy: '340'}
        b: {fuzzy: '1460'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
- name: Synthetic_04_share-return
  document:
    pre_text: The table compares $100 invested at the end of 2020 in Ombrel Foods and in an index of its peers.
    table:
      '2020': {Ombrel Foods: 100, peer index: 100}
      '2021': {Ombrel Foods: 112.4, peer index: 118.9}
      '2022': {Ombrel Foods: 97.8, peer index: 104.3}
      '2023': {Ombrel Foods: 131.65, peer index: 122.1}
    post_text: Dividends are taken as reinvested.
  turns:
  - input: What was the investment in Ombrel Foods worth in 2023?
    ground_truth: '131.65'
    turn_config: {turn_program: '131.65'}
  - input: How much had it gained since 2020?
    ground_truth: '31.65'
    turn_config: {turn_program: 'subtract(131.65, const_100)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '131.65'}
        b: {fuzzy: '100'}
  - input: What return is that?
    ground_truth: '0.3165'
    turn_config: {turn_program: 'subtract(131.65, const_100), divide(#0, const_100)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: And what was the peer index's return over the same years?
    ground_truth: '0.221'
    turn_config: {turn_program: 'subtract(122.1, const_100), divide(#0, const_100)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_05_leases
  document:
    pre_text: Farrowgate Clinics rents all its premises. Future minimum payments are in thousands of dollars.
    table:
      operating leases: {'2024': 18420, '2025': 16975, '2026': 12310, later years: 40295}
    post_text: Rent expense was $19,860 thousand in 2023 and $21,340 thousand in 2022.
  turns:
  - input: What was rent expense in 2023?
    ground_truth: '19860.0'
    turn_config: {turn_program: '19860'}
  - input: And the year before?
    ground_truth: '21340.0'
    turn_config: {turn_program: '21340'}
  - input: So what was the change?
    ground_truth: '-1480.0'
    turn_config: {turn_program: 'subtract(19860, 21340)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '19860'}
        b: {fuzzy: '21340'}
  - input: And relative to the earlier year?
    ground_truth: '-0.06935'
    turn_config: {turn_program: 'subtract(19860, 21340), divide(#0, 21340)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_06_research
  document:
    pre_text: Vantorre Instruments expenses research as it is incurred. Amounts are in millions of dollars.
    table:
      '2023': {research expense: 48.3, marketing expense: 71.0}
      '2022': {research expense: 44.1, marketing expense: 69.5}
      '2021': {research expense: 39.6, marketing expense: 60.2}
    post_text: Most of the rise paid for a new line of flow meters.
  turns:
  - input: What was research expense in 2023?
    ground_truth: '48.3'
    turn_config: {turn_program: '48.3'}
  - input: What is the total for 2023 and 2022?
    ground_truth: '92.4'
    turn_config: {turn_program: 'add(48.3, 44.1)'}
    evaluations:
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: And with 2021 included?
    ground_truth: '132.0'
    turn_config: {turn_program: 'add(48.3, 44.1), add(#0, 39.6)'}
    evaluations:
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: What is the yearly average, then?
    ground_truth: '44.0'
    turn_config: {turn_program: 'add(48.3, 44.1), add(#0, 39.6), divide(#1, const_3)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_07_buyback
  document:
    pre_text: Pellucid Harbour Insurance bought back its own shares in the last quarter of 2023.
    table:
      shares bought: {October: 52000, November: 78500, December: 31000}
      average price in dollars: {October: 41.25, November: 43.8, December: 45.1}
    post_text: The board's authority to buy shares has no end date.
  turns:
  - input: How many shares were bought in November?
    ground_truth: '78500.0'
    turn_config: {turn_program: '78500'}
  - input: At what average price?
    ground_truth: '43.8'
    turn_config: {turn_program: '43.8'}
  - input: What did they cost in all?
    ground_truth: '3438300.0'
    turn_config: {turn_program: 'multiply(78500, 43.8)'}
    evaluations:
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: How much is that in millions?
    ground_truth: '3.4383'
    turn_config: {turn_program: 'multiply(78500, 43.8), divide(#0, const_1000000)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_08_goodwill
  document:
    pre_text: The goodwill of Dunmarrow Paper moved as follows, in thousands of dollars.
    table:
      '2023': {opening balance: 90450, acquisitions: 0, impairment: -12600, currency effects: 310, closing balance: 78160}
      '2022': {opening balance: 84200, acquisitions: 7100, impairment: 0, currency effects: -850, closing balance: 90450}
    post_text: The impairment relates to the newsprint mill.
  turns:
  - input: How much goodwill came from acquisitions in 2023?
    ground_truth: '0.0'
    turn_config: {turn_program: '0'}
  - input: What was the closing balance that year?
    ground_truth: '78160.0'
    turn_config: {turn_program: '78160'}
  - input: By how much did the balance change during the year?
    ground_truth: '-12290.0'
    turn_config: {turn_program: 'subtract(78160, 90450)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '78160'}
        b: {fuzzy: '90450'}
- name: Synthetic_09_margin
  document:
    pre_text: Results of Ketterwick Cycles, in millions of dollars.
    table:
      '2023': {net sales: 912, cost of sales: 593, operating expenses: 204}
      '2022': {net sales: 840, cost of sales: 571, operating expenses: 188}
    post_text: Freight costs eased during 2023.
  turns:
  - input: What were net sales in 2023?
    ground_truth: '912.0'
    turn_config: {turn_program: '912'}
  - input: What is left after the cost of sales?
    ground_truth: '319.0'
    turn_config: {turn_program: 'subtract(912, 593)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '912'}
        b: {fuzzy: '593'}
  - input: What gross margin does that give?
    ground_truth: '0.34978'
    turn_config: {turn_program: 'subtract(912, 593), divide(#0, 912)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: What was the gross margin in 2022?
    ground_truth: '0.32024'
    turn_config: {turn_program: 'subtract(840, 571), divide(#0, 840)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
  - input: By how much did the margin change?
    ground_truth: '0.02954'
    turn_config: {turn_program: 'subtract(912, 593), divide(#0, 912), subtract(840, 571), divide(#2, 840), subtract(#1,
        #3)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
- name: Synthetic_10_pension
  document:
    pre_text: The pension plan of Ashgrove Tidal Power at year end, in millions of dollars.
    table:
      '2023': {plan assets: 655, benefit obligation: 718}
      '2022': {plan assets: 602, benefit obligation: 731}
    post_text: The company expects to pay $24 million into the plan in 2024.
  turns:
  - input: What were plan assets in 2023?
    ground_truth: '655.0'
    turn_config: {turn_program: '655'}
  - input: And the benefit obligation?
    ground_truth: '718.0'
    turn_config: {turn_program: '718'}
  - input: By how much does the obligation exceed the assets?
    ground_truth: '63.0'
    turn_config: {turn_program: 'subtract(718, 655)'}
    expected_tools:
    - name: subtract
      args:
        a: {fuzzy: '718'}
        b: {fuzzy: '655'}
  - input: What fraction of that gap will the 2024 payment cover?
    ground_truth: '0.38095'
    turn_config: {turn_program: 'subtract(718, 655), divide(24, #0)'}
    evaluations:
    - {metric: numeric, absolute_tolerance: 1.0e-05, accept_percent: true, accept_thousands_separators: true, relative_tolerance: 0.005}
    - {type: code, grader: 'graders.turn_program_equivalence:turn_program_equivalence'}
