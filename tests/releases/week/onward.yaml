stateDir: state
pools: {bank: 1}
